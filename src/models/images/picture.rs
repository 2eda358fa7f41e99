//! Decoding an image.

use std::fmt;
use std::io::Cursor;
use std::path::Path;

use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult, Limits};

use crate::{Error, Result};

/// A picture in memory, with a byte for each of red, green and blue. It takes the feature `images`.
///
/// ```
/// let image = tensure::models::Image::from_rgb(2, 1, vec![255, 0, 0, 0, 0, 255])?;
/// assert_eq!((image.width(), image.height(), &image.pixels()[3..]), (2, 1, &[0, 0, 255][..]));
/// # Ok::<(), tensure::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Image {
    width: usize,
    height: usize,
    pixels: Vec<u8>,
}

impl Image {
    /// Reads a file, as [`decode`](Self::decode) does. An error names it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(|cause| error!(Io, "{cause}"));
        let image = bytes.and_then(|bytes| Self::decode(&bytes));
        image.map_err(|error| Error::new(error.kind(), format_args!("{}: {error}", path.display())))
    }

    /// The image in the bytes of a JPEG or PNG file, turned upright as its camera noted. Grey becomes
    /// colour, and transparency is dropped.
    ///
    /// # Errors
    ///
    /// If it is in another format, is damaged, or would take more than 512 MiB.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let decode = || -> ImageResult<DynamicImage> {
            let reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
            let mut decoder = reader.into_decoder()?;
            Limits::default().reserve(decoder.total_bytes())?;
            // A camera that was held sideways only notes so, and leaves the pixels as they fell.
            let orientation = decoder.orientation()?;
            let mut image = DynamicImage::from_decoder(decoder)?;
            image.apply_orientation(orientation);
            Ok(image)
        };
        let image =
            decode().map_err(|cause| error!(Format, "cannot read it as JPEG or PNG: {cause}"))?;
        Self::from_rgb(
            image.width() as usize,
            image.height() as usize,
            image.into_rgb8().into_raw(),
        )
    }

    /// An image from its pixels, row by row from the top.
    ///
    /// # Errors
    ///
    /// If it is empty, or there are not three bytes for each pixel.
    pub fn from_rgb(width: usize, height: usize, pixels: Vec<u8>) -> Result<Self> {
        let count = pixels.len();
        let fits = count > 0 && width.saturating_mul(height).saturating_mul(3) == count;
        ensure!(fits, Shape, "{count} bytes are no RGB image of {width} by {height} pixels");
        Ok(Self { width, height, pixels })
    }

    /// The number of pixels in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.height
    }

    /// The red, green and blue of each pixel, row by row from the top.
    pub fn pixels(&self) -> &[u8] {
        &self.pixels
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({} by {})", self.width, self.height)
    }
}
