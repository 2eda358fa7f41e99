//! Decoding a WAV file.

use std::io::Cursor;

use symphonia::core::errors::Error;
use symphonia::core::formats::FormatReader;
use symphonia::core::io::MediaSourceStream;
use symphonia::default::formats::WavReader;

use crate::Result;

/// A program that writes to a pipe cannot go back to fill in a length. It leaves 0, or at least this.
const UNKNOWN_LENGTH: usize = 0x7fff_0000;

/// The tags of Microsoft's and IMA's ADPCM, whose blocks hold many samples of each channel.
const IN_BLOCKS: [u16; 2] = [0x02, 0x11];
const EXTENSIBLE: u16 = 0xfffe;

/// The mean of the channels, and the sample rate.
pub fn decode(bytes: &[u8]) -> Result<(Vec<f32>, u32)> {
    let (format, samples) = chunks(bytes)?;
    let (format, channels) = as_one_channel(format)?;
    let length = |len: usize| {
        u32::try_from(len).map(u32::to_le_bytes).map_err(|_| error!(Format, "it is over 4 GiB"))
    };
    let all = length(20 + format.len() + samples.len())?;
    let header = [*b"RIFF", all, *b"WAVE", *b"fmt ", length(format.len())?];
    let file = [header.as_flattened(), &format, b"data", &length(samples.len())?, samples].concat();
    read(file, channels).map_err(|cause| error!(Format, "cannot read it as WAV: {cause}"))
}

/// A file's format and its samples. The decoder gets only these, since it fails on the lengths and
/// the tags that many programs write.
fn chunks(bytes: &[u8]) -> Result<(&[u8], &[u8])> {
    let (Some(b"RIFF"), Some(b"WAVE")) = (bytes.get(..4), bytes.get(8..12)) else {
        bail!(Format, "it is not a WAV file of the usual RIFF kind; `sox` or `ffmpeg` converts it")
    };
    let (mut rest, mut format) = (&bytes[12..], None);
    let samples = loop {
        let Some(([name @ .., a, b, c, d], body)) = rest.split_first_chunk::<8>() else {
            bail!(Format, "it ends before its samples start")
        };
        let (len, left) = (u32::from_le_bytes([*a, *b, *c, *d]) as usize, body.len());
        let is_named =
            |chunk: &[u8]| chunk.get(..4).is_some_and(|name| name.eq_ignore_ascii_case(b"LIST"));
        match name {
            b"data" if len >= UNKNOWN_LENGTH && len > left || len == 0 && !is_named(body) => {
                break body;
            }
            b"data" if len > left => {
                bail!(Format, "it is cut short: {left} of {len} bytes of samples are there")
            }
            b"data" => break &body[..len],
            b"fmt " => format = body.get(..len),
            _ => {}
        }
        rest = body.get(len.saturating_add(len % 2)..).unwrap_or_default();
    };
    match format.filter(|format| format.len() >= 16) {
        Some(format) => Ok((format, samples)),
        None => bail!(Format, "it does not state the format of its samples"),
    }
}

/// A format that reads the samples of all channels in turn, and the number of those. The decoder
/// takes no more channels than it has names of loudspeakers.
fn as_one_channel(format: &[u8]) -> Result<(Vec<u8>, usize)> {
    let [tag, channels, block] =
        [0, 2, 12].map(|at| u16::from_le_bytes([format[at], format[at + 1]]));
    let mut format = format[..format.len() / 2 * 2].to_vec();
    let is_in_blocks = IN_BLOCKS.contains(&tag);
    let fits = if is_in_blocks {
        (1..=2).contains(&channels)
    } else {
        block.checked_rem(channels) == Some(0)
    };
    ensure!(fits, Format, "it claims {channels} channels in blocks of {block} bytes");
    if !is_in_blocks {
        format[2..4].copy_from_slice(&1u16.to_le_bytes());
        format[12..14].copy_from_slice(&(block / channels).to_le_bytes());
    }
    if let Some(loudspeakers) = format.get_mut(20..24).filter(|_| tag == EXTENSIBLE) {
        loudspeakers.copy_from_slice(&1u32.to_le_bytes());
    }
    Ok((format, channels.into()))
}

fn read(file: Vec<u8>, channels: usize) -> std::result::Result<(Vec<f32>, u32), Error> {
    let stream = MediaSourceStream::new(Box::new(Cursor::new(file)), Default::default());
    let mut reader = WavReader::try_new(stream, Default::default())?;
    let codec = reader.tracks().first().and_then(|track| track.codec_params.as_ref()?.audio());
    let codec = codec.ok_or(Error::Unsupported("it holds no sound"))?;
    let rate = codec.sample_rate.unwrap_or(0);
    let mut decoder =
        symphonia::default::get_codecs().make_audio_decoder(codec, &Default::default())?;
    let (mut mono, mut frames) = (Vec::new(), Vec::<f32>::new());
    while let Some(packet) = reader.next_packet()? {
        let decoded = decoder.decode(&packet)?;
        let left = frames.len();
        frames.resize(left + decoded.samples_interleaved(), 0.0);
        decoded.copy_to_slice_interleaved(&mut frames[left..]);
        let mean = |frame: &[f32]| frame.iter().sum::<f32>() / channels as f32;
        mono.extend(frames.chunks_exact(channels).map(mean));
        frames.drain(..frames.len() / channels * channels);
    }
    Ok((mono, rate))
}
