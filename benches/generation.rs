//! Tensure's side of `benches/generation.py`, which describes the requests.

mod serving;

use serving::{seconds, serve};
use tensure::Result;
use tensure::models::{AnyLlama, LanguageModel, Request};
use tensure::prelude::*;

fn main() -> Result<()> {
    let Some(source) = std::env::args().nth(1).filter(|source| !source.starts_with('-')) else {
        println!("run benches/generation.py, which starts this program");
        return Ok(());
    };
    let model = AnyLlama::pretrained(&Cpu::default(), source)?;
    serve(&model.device(), |_, numbers| {
        let (count, prompts) = (numbers[0] as usize, numbers[1..].split(|&token| token < 0));
        let requests =
            Vec::from_iter(prompts.map(|prompt| Request::new(prompt, count + 1).until([])));
        let mut steps = model.generate_batch(requests)?;
        let first = seconds(|| steps.next().transpose())?;
        Ok(vec![first, seconds(|| steps.finish())?])
    })
}
