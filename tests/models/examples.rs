//! Runs the example programs as a user would.

use std::process::Command;

use image::ImageEncoder;
use image::codecs::jpeg::JpegEncoder;
use serde_json::Value;
use tensure::models::{AnySize, ImageProcessor, Source, Vit};
use tensure::nn::Forward;

use crate::common::printed;
use crate::real::{GPT2, MINILM, SMOLLM2, expected};
use crate::{assert_within, common, fetched, fixture, values};

const RESNET18: &str = "timm/resnet18.a1_in1k";

/// An example's command, if it is built and its model can be had.
fn example(name: &str, model: &str, files: &[&str]) -> Option<Command> {
    let mut command = common::example(name)?;
    fetched(model, files)?;
    command.args(["--model", model]).env("HF_HUB_OFFLINE", "1");
    Some(command)
}

fn texts() -> Value {
    serde_json::from_slice(&std::fs::read(fixture("real.json")).unwrap()).unwrap()
}

#[test]
fn classify_agrees_with_timm() {
    let Some(mut classify) = example("classify", RESNET18, &[]) else { return };
    let probabilities = values::<f32>(&expected(), "resnet18.rings");
    let mut best = Vec::from_iter(0..1000);
    best.sort_by(|&a: &usize, &b| probabilities[b].total_cmp(&probabilities[a]));
    let output = printed(classify.arg(fixture("rings.png")));
    let column = |number| output.lines().map(move |line| line.split('\t').nth(number).unwrap());
    assert_eq!(Vec::from_iter(column(1).map(|class| class.parse::<usize>().unwrap())), best[..5]);
    let found = Vec::from_iter(column(0).map(|probability| probability.parse().unwrap()));
    // It prints four places.
    assert_within(
        &found,
        &Vec::from_iter(best[..5].iter().map(|&c| probabilities[c])),
        1e-4,
        "classify",
    );
}

#[test]
fn classify_turns_a_photo_as_its_camera_noted() {
    let (folder, upright) =
        (tempfile::tempdir().unwrap(), image::open(fixture("rings.png")).unwrap());
    // With whole blocks, JPEG loses the same from the image whichever way it is turned.
    let upright = upright.crop_imm(0, 0, upright.width() / 16 * 16, upright.height() / 16 * 16);
    // An Exif block whose one entry says to turn the image a quarter clockwise.
    let exif = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let best = |name: &str, image: image::DynamicImage, exif: &[u8]| {
        let path = folder.path().join(name);
        let mut encoder = JpegEncoder::new_with_quality(std::fs::File::create(&path).unwrap(), 100);
        encoder.set_exif_metadata(exif.into()).unwrap();
        image.write_with_encoder(encoder).unwrap();
        let output = printed(example("classify", RESNET18, &[])?.arg(path));
        Some(Vec::from_iter(output.lines().map(|line| line[..6].parse::<f32>().unwrap())))
    };
    let Some(plain) = best("plain.jpg", upright.clone(), &[]) else { return };
    let distance = |exif| {
        let turned = best("turned.jpg", upright.rotate270(), exif).unwrap();
        turned.iter().zip(&plain).map(|(a, b)| (a - b).abs()).sum::<f32>()
    };
    let (noted, unnoted) = (distance(exif), distance(&[]));
    assert!(noted < unnoted / 4.0, "{noted} with the note, and {unnoted} without");
}

#[test]
fn embed_agrees_with_transformers() {
    let Some(mut embed) = example("embed", MINILM, &["tokenizer.json"]) else { return };
    let output =
        printed(embed.args(texts()["minilm"].as_array().unwrap().iter().flat_map(Value::as_str)));
    let vectors = output.lines().flat_map(|line| serde_json::from_str::<Vec<f32>>(line).unwrap());
    assert_within(
        &Vec::from_iter(vectors),
        &values(&expected(), "minilm.embeddings"),
        1e-5,
        "embed",
    );
}

#[test]
fn finetune_tells_the_directions_of_stripes_apart() {
    let Some(mut finetune) = example("finetune", RESNET18, &[]) else { return };
    let folder = tempfile::tempdir().unwrap();
    for (class, [across, down]) in [("level", [0, 1]), ("slanted", [1, 1]), ("upright", [1, 0])] {
        std::fs::create_dir(folder.path().join(class)).unwrap();
        for number in 0..15 {
            let shade =
                |x, y| ((x * across + y * down + number) / (3 + number % 3) % 2 * 200) as u8;
            let image = image::GrayImage::from_fn(32, 32, |x, y| [shade(x, y)].into());
            image.save(folder.path().join(format!("{class}/{number}.png"))).unwrap();
        }
    }
    let output = printed(finetune.arg(folder.path()).args(["--size", "32", "--batch", "8"]));
    let accuracy: f64 = output.strip_prefix("test accuracy: ").unwrap().trim().parse().unwrap();
    assert!(accuracy > 0.75, "{accuracy}, where guessing gives a third");
}

#[test]
#[ignore = "downloads 800 MB"]
fn generate_agrees_with_transformers() {
    let question = "What is the capital of France?";
    for (key, model, number) in
        [("gpt2", GPT2, 3), ("smollm2", SMOLLM2, 3), ("smollm2", SMOLLM2, 4)]
    {
        let Some(mut generate) = example("generate", model, &["tokenizer.json"]) else { return };
        let [prompt, rest] =
            [0, 1].map(|part| texts()[key][number][part].as_str().unwrap().to_owned());
        let chat = prompt.contains(question);
        generate.args(["--greedy", "--prompt", if chat { question } else { &prompt }]);
        let output = printed(generate.args(chat.then_some("--chat")));
        let rest = rest.split("<|").next().unwrap();
        assert_eq!(
            output,
            if chat { format!("{question}\n{rest}\n") } else { format!("{prompt}{rest}\n") }
        );
    }
}

/// A copy of a tiny checkpoint, with these further files.
fn with_files(model: &str, files: &[(&str, &[u8])]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for file in fixture(model).read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

#[test]
fn lora_lowers_the_loss_and_goes_on_from_what_it_saved() {
    let Some(_) = common::example("lora") else { return };
    let words = std::fs::read(fixture("../inputs/words/vocab.txt")).unwrap();
    let text = "\u{feff}The cat sat.\r\nTwo cats and a line.".as_bytes();
    let folder = with_files("llama", &[("vocab.txt", &words), ("text.txt", text)]);
    let losses = |more: &[&str]| {
        let mut lora = common::example("lora").unwrap();
        lora.current_dir(&folder)
            .args(["text.txt", "--model", ".", "--batch", "2", "--length", "12"]);
        let output = printed(lora.args(["--learning-rate", "0.01", "--save", "out"]).args(more));
        Vec::from_iter(
            output.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<f32>().unwrap()),
        )
    };
    let (first, later) =
        (losses(&["--steps", "20"]), losses(&["--steps", "1", "--adapter", "out"]));
    assert!(first.len() == 20 && later[0] < 0.9 * first[0], "{first:?}, and then {later:?}");
}

#[test]
fn classify_takes_a_vit_with_its_own_labels() {
    let Some(mut classify) = common::example("classify") else { return };
    let config = Source::from(fixture("families/vit")).config().unwrap();
    let settings = format!(r#"{{"size": {:?}}}"#, config.integers("image_size").unwrap());
    let folder = with_files("families/vit", &[("preprocessor_config.json", settings.as_bytes())]);
    let output = printed(classify.arg(fixture("rings.png")).arg("--model").arg(folder.path()));

    let (dev, processor) =
        (tensure::Cpu::default(), ImageProcessor::from_pretrained(folder.path()));
    let model = Vit::<AnySize>::pretrained(&dev, folder.path()).unwrap();
    let logits = model.forward(&processor.unwrap().load(&dev, &[fixture("rings.png")]).unwrap());
    let best = logits.argmax().item() as usize;
    assert_eq!(output.lines().next().unwrap()[6..], format!("\t{best}\t{}", model.labels[best]));
}

#[test]
fn transcribe_writes_down_both_ends_of_a_long_recording() {
    let files = ["tokenizer.json", "preprocessor_config.json", "generation_config.json"];
    let Some(mut transcribe) = example("transcribe", "openai/whisper-tiny", &files) else { return };
    // Its samples are bytes, 8,000 in a second, and it states no length.
    let (speech, folder) =
        (std::fs::read(fixture("../inputs/speech.wav")).unwrap(), tempfile::tempdir().unwrap());
    let long = [&speech[..40], &[0; 4], &speech[44..], &[128; 30 * 8000], &speech[44..]].concat();
    std::fs::write(folder.path().join("long.wav"), long).unwrap();
    let output = printed(transcribe.arg(folder.path().join("long.wav"))).to_lowercase();
    assert_eq!(
        Vec::from_iter(output.lines().map(|line| line.contains("good morning"))),
        [true; 2],
        "{output}"
    );
}
