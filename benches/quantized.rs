//! Tensure's side of `benches/quantized.py`, which describes the requests.

mod serving;

use serving::{seconds, serve};
use tensure::Result;
use tensure::models::{AnySize, Batch, LanguageModel, Llama, MiniLm, Pretrained, Sampling, Seq};
use tensure::nn::{Quantization, quantize};
use tensure::prelude::*;

fn main() -> Result<()> {
    let dev = Cpu::default();
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["llama", file] => llama(&dev, file),
        ["minilm", format] => minilm(&dev, format),
        ["memory"] => {
            let x = dev.ones_like::<_, f32>((1 << 26,)).try_add(1.0)?;
            serve(&dev, |_, _| Ok(vec![4.0 * x.numel() as f64 / seconds(|| x.try_sum())?]))
        }
        _ => {
            println!("run benches/quantized.py, which starts this program");
            Ok(())
        }
    }
}

fn llama(dev: &Cpu, file: &str) -> Result<()> {
    let model = Llama::<AnySize>::from_pretrained(dev, file)?;
    serve(dev, |request, tokens| {
        let count = if request == "decode" { 129 } else { 1 };
        let mut text = model.generate(tokens, count, Sampling::greedy())?;
        let prompt = seconds(|| text.next().transpose())?;
        let rest = seconds(|| text.collect::<Result<Vec<_>>>())?;
        Ok(vec![if request == "decode" { rest } else { prompt }])
    })
}

fn minilm(dev: &Cpu, format: &str) -> Result<()> {
    let mut model: MiniLm = MiniLm::from_pretrained(dev, "sentence-transformers/all-MiniLM-L6-v2")?;
    if format != "f32" {
        quantize(&mut model, format.parse::<Quantization>()?)?;
    }
    serve(dev, |request, numbers| {
        let (texts, tokens) = (numbers[0] as usize, &numbers[1..]);
        let tokens = dev.try_tensor_from_vec(tokens, (Batch(texts), Seq(tokens.len() / texts)))?;
        match request {
            "embed" => model.try_embed(&tokens, &tokens.ge(0))?.to_dtype::<f64>().try_to_vec(),
            _ => Ok(vec![seconds(|| model.try_forward(&tokens))?]),
        }
    })
}
