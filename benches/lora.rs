//! Tensure's side of `benches/lora.py`, which describes the requests.

use std::time::Instant;

use tensure::Result;
use tensure::models::{AnySize, Batch, Llama, Pretrained, Seq, load_adapter, save_adapter};
use tensure::nn::quantize;
use tensure::prelude::*;

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [name, folder, form] = &arguments[..] else {
        println!("run benches/lora.py, which starts this program");
        return Ok(());
    };
    let (dev, mut lines) = (Cpu::default(), std::io::stdin().lines().map_while(|line| line.ok()));
    println!("\"Tensure at {}\"", dev.simd_level());
    lines.next();
    let options = if form == "f32" { LoadOptions::new() } else { LoadOptions::new().keep_half() };
    let mut model = Llama::<AnySize>::from_pretrained_with(&dev, name, options)?;
    if !["f32", "bf16"].contains(&form.as_str()) {
        quantize(&mut model, form.parse()?)?;
    }
    load_adapter(&mut model, format!("{folder}/start"))?;
    model.train();
    let mut optimizer = AdamW::new(1e-3).weight_decay(0.0);
    println!("[]");

    for line in lines {
        let (request, numbers) = line.split_once(' ').expect("a word and some numbers");
        let numbers: Vec<i64> = numbers.split(' ').map(|n| n.parse().expect("a number")).collect();
        let (rows, tokens) = (Batch(numbers[0] as usize), &numbers[1..]);
        let shape = (rows, Seq((tokens.len() - 1) / rows.size()));
        let [seen, next] = [&tokens[..tokens.len() - 1], &tokens[1..]];
        let (seen, next) = (dev.tensor_from_vec(seen, shape), dev.tensor_from_vec(next, shape));
        if request == "save" {
            save_adapter(&model, format!("{folder}/{form}"), name)?;
        }
        let mut step = || -> Result<[f64; 2]> {
            let start = Instant::now();
            let loss = cross_entropy(&model.try_forward(&seen)?, &next);
            let value = loss.item();
            if request != "save" {
                optimizer.step(&mut model, &loss.try_backward()?)?;
            }
            Ok([value.into(), start.elapsed().as_secs_f64()])
        };
        if request == "profile" {
            let (answer, report) = tensure::profile(&dev, step);
            eprintln!("{report}");
            println!("{:?}", answer?);
        } else {
            println!("{:?}", step()?);
        }
    }
    Ok(())
}
