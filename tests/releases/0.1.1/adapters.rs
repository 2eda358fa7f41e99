//! An adapter that the release wrote, training another, batches of requests, and a model's inputs.

mod support;

use std::path::Path;

use support::close;
use tensure::models::{
    AnySize, Audio, Batch, Beams, DecoderOnly, Image, LanguageModel, Llama, Request, Sampling, Seq,
    Tokens, load_adapter, save_adapter,
};
use tensure::nn::{Lora, merge_lora};
use tensure::prelude::*;

const TEXT: [i64; 7] = [3, 8, 1, 6, 2, 9, 4];

fn tokens(text: &[i64]) -> Tokens<Cpu> {
    Cpu::default().tensor_from_vec(text, (Batch(1), Seq(text.len())))
}

fn recites(model: &Llama<AnySize>) -> tensure::Result<bool> {
    Ok(model.complete(Request::new(&TEXT[..1], 6).until([]))?.tokens == TEXT[1..])
}

fn adapters(data: &Path) -> tensure::Result<Llama<AnySize>> {
    let (dev, base) = (Cpu::default(), data.join("llama"));
    let load = || Llama::<AnySize>::pretrained(&dev, &base);
    assert!(!recites(&load()?)?);

    let mut model = load()?;
    Lora::new(4).alpha(16.0).attach(&mut model)?;
    let mut optimizer = AdamW::new(1e-2);
    let loss = |model: &Llama<AnySize>| {
        cross_entropy(&model.forward(&tokens(&TEXT[..6])), &tokens(&TEXT[1..]))
    };
    let first = loss(&model).item();
    for _ in 0..200 {
        let gradients = loss(&model).backward();
        optimizer.step(&mut model, &gradients)?;
    }
    assert!(loss(&model).item() < first / 2.0);
    save_adapter(&model, "adapter", "llama")?;
    let mut again = load()?;
    load_adapter(&mut again, Path::new("adapter"))?;
    close(&loss(&again), &[loss(&model).item()]);

    let mut released = load()?;
    load_adapter(&mut released, &data.join("adapter"))?;
    close(&loss(&released), &[0.3056]);
    merge_lora(&mut released)?;
    assert!(recites(&released)?);
    Ok(released)
}

fn requests(model: &Llama<AnySize>) -> tensure::Result<()> {
    let drawn = || Request::new(&TEXT[..3], 5).sampling(Sampling::new().min_p(0.05)).seed(3);
    let batch = model.generate_batch([Request::new(&TEXT[..1], 2).until([]), drawn()])?.finish()?;
    assert_eq!(batch[0].tokens, TEXT[1..3]);
    assert_eq!(batch[1].tokens, model.complete(drawn())?.tokens);
    let beams = model.beam_search([Request::new(&TEXT[..2], 3).until([])], Beams::new(2))?;
    assert_eq!(beams[0][0].tokens, TEXT[2..5]);

    let mut cache = model.cache();
    let whole = model.logits(&tokens(&TEXT[..4]), None, &mut cache);
    cache.truncate(3);
    let last = model.logits(&tokens(&TEXT[3..4]), None, &mut cache);
    close(&last, &whole.select(whole.axis(Seq), -1).to_vec());
    Ok(())
}

fn main() -> tensure::Result<()> {
    requests(&adapters(&Path::new(file!()).with_file_name("data"))?)?;
    assert_eq!(Audio::new(vec![0.0; 4000], 8000)?.resampled(16_000)?.samples().len(), 8000);
    assert_eq!(Image::from_rgb(2, 1, vec![0; 6])?.width(), 2);
    assert!(Image::decode(b"no picture").is_err());
    Ok(())
}
