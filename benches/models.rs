//! Tensure's side of `benches/models.py`, which describes the cases.

use std::time::Instant;

use tensure::Result;
use tensure::models::whisper::Transcription;
use tensure::models::*;
use tensure::prelude::*;

/// Runs a case on this many inputs of this length, and gives what both sides must agree on.
type Case = Box<dyn Fn(Batch, Seq) -> Result<Vec<f32>>>;

const NEW_TOKENS: usize = 32;

fn main() -> Result<()> {
    let dev = Cpu::default();
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [family, name] = &arguments[..] else {
        println!("run benches/models.py, which starts this program");
        return Ok(());
    };
    let run = load(dev.clone(), family, name)?;
    println!("\"Tensure at {}\"", dev.simd_level());
    for line in std::io::stdin().lines().map_while(std::io::Result::ok) {
        let words = Vec::from_iter(line.split(' '));
        let size = |at: usize| words[at].parse().expect("a whole number");
        let (run, start) = (|| run(Batch(size(1)), Seq(size(2))), Instant::now());
        match words[0] {
            "time" => println!("{:?}", run().map(|_| [start.elapsed().as_secs_f64()])?),
            "profile" => println!("{:?}", tensure::profile(&dev, run).1.to_string()),
            _ => println!("{:?}", run()?),
        }
    }
    Ok(())
}

fn load(dev: Cpu, family: &str, name: &str) -> Result<Case> {
    Ok(match family {
        "vit" => {
            let model = VitBase::pretrained(&dev, name)?;
            Box::new(move |batch, Seq(side)| {
                model.try_forward(&wave(&dev, (batch, Const, side, side)))?.try_to_vec()
            })
        }
        "roberta" => {
            let model = RobertaBase::pretrained(&dev, name)?;
            Box::new(move |batch, seq| {
                model.try_forward(&text(&dev, batch, seq))?.select(Axis::<1>, 0).try_to_vec()
            })
        }
        "tokens" => {
            let model = TokenClassifier::<Bert<AnySize>>::pretrained(&dev, name)?;
            Box::new(move |batch, seq| {
                model.try_classify(&text(&dev, batch, seq), None, None)?.try_to_vec()
            })
        }
        "texts" => {
            let model = TextClassifier::<DistilBertBase>::pretrained(&dev, name)?;
            Box::new(move |batch, seq| {
                model.try_classify(&text(&dev, batch, seq), None, None)?.try_to_vec()
            })
        }
        "t5" => {
            let model = T5::<AnySize>::pretrained(&dev, name)?;
            Box::new(move |batch, seq| {
                generate(model.decoding(), text(&dev, batch, seq).to_vec().chunks(seq.0))
            })
        }
        "whisper" => {
            let model = WhisperTiny::pretrained(&dev, name)?;
            Box::new(move |batch, frames| {
                let decoding = model.decoding(&wave(&dev, (batch, Const, frames)))?;
                let prompts = decoding.prompts(&Transcription::new().language("en"))?;
                generate(decoding, prompts.iter().map(Vec::as_slice))
            })
        }
        other => panic!("there is no family `{other}`"),
    })
}

fn wave<S: Shape>(dev: &Cpu, shape: S) -> Tensor<S> {
    (dev.arange_like::<_, f32>(shape) * 0.01).sin()
}

fn text(dev: &Cpu, batch: Batch, seq: Seq) -> Tokens {
    let tokens = (0..(batch.0 * seq.0) as i64).map(|at| 1000 + at * 37 % 9000);
    dev.tensor_from_vec(Vec::from_iter(tokens), (batch, seq))
}

fn generate<'a>(
    decoder: impl Decoder<Cpu>,
    prompts: impl Iterator<Item = &'a [i64]>,
) -> Result<Vec<f32>> {
    let requests = prompts.map(|prompt| Request::new(prompt, NEW_TOKENS).until([]));
    let texts = decoder.generate(requests)?.finish()?;
    Ok(texts.iter().flat_map(|text| &text.tokens).map(|&token| token as f32).collect())
}
