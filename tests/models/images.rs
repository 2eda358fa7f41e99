//! Preparing images, against transformers' processors.

use serde_json::{Value, json};
use tensure::ErrorKind;
use tensure::models::{Image, ImageProcessor};
use tensure::prelude::*;

use crate::common::assert_error;
use crate::text::input;
use crate::{assert_within, on_every_device};

on_every_device!(processors_give_what_transformers_gives);

fn processor_in(file: &str, settings: &Value) -> tensure::Result<ImageProcessor> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(file), settings.to_string()).unwrap();
    ImageProcessor::from_pretrained(folder.path())
}

fn processor(settings: &Value) -> tensure::Result<ImageProcessor> {
    processor_in("preprocessor_config.json", settings)
}

fn wide_and_tall() -> [Image; 2] {
    let wide = Image::open(input("wide.png")).unwrap();
    let pixel = |at: usize| &wide.pixels()[3 * (at % 23 * 41 + at / 23)..][..3];
    let tall = Image::from_rgb(23, 41, (0..23 * 41).flat_map(pixel).copied().collect());
    [wide, tall.unwrap()]
}

fn processors_give_what_transformers_gives<D: Device>(dev: &D) {
    let expected = StateDict::open(input("media.safetensors")).unwrap();
    let files: Vec<Value> =
        serde_json::from_slice(&std::fs::read(input("processors.json")).unwrap()).unwrap();
    for (number, file) in files.iter().enumerate() {
        for (side, image) in ["wide", "tall"].into_iter().zip(wide_and_tall()) {
            let found = processor(file).unwrap().batch(dev, &[image]).unwrap();
            let expected: Tensor<DynShape> =
                expected.get(&Cpu::default(), &format!("{number}.{side}")).unwrap();
            assert_eq!(found.sizes()[..], expected.sizes()[..], "{file}");
            // Pillow 13 scales the rows first where it squashes a tall image, which can move a byte by 2.
            let limit = if side == "tall" && [0, 1, 3, 4].contains(&number) { 0.041 } else { 1e-5 };
            assert_within(&found.to_vec(), &expected.to_vec(), limit, &format!("{side}: {file}"));
        }
    }
}

#[test]
fn timm_rounds_half_of_an_odd_margin_to_even() {
    let fitted = |mode: &str, width: u8| {
        let settings = json!({ "input_size": [3, 2, 2], "crop_pct": 1, "crop_mode": mode, "interpolation": "bilinear" });
        let ramp = (0..2 * width).flat_map(|at| [at % width * 10; 3]).collect();
        let image = Image::from_rgb(width.into(), 2, ramp)?;
        Ok(processor_in("config.json", &json!({ "pretrained_cfg": settings }))?
            .fit(&image)?
            .pixels()[0])
    };
    assert_eq!([3, 5, 7].map(|width| fitted("center", width).unwrap()), [0, 20, 20]);
    assert_eq!(fitted("squash", 4).unwrap(), 7);
    assert_error(fitted("border", 4), ErrorKind::Argument, &["pretrained_cfg.crop_mode"]);
}

#[test]
fn a_thin_strip_is_scaled_only_where_it_is_kept() {
    let strip = Image::from_rgb(1_000_000, 1, vec![9; 3_000_000]).unwrap();
    let clip = processor(&json!({ "image_processor_type": "CLIPImageProcessor" })).unwrap();
    assert_eq!(clip.fit(&strip).unwrap().pixels(), vec![9; 3 * 224 * 224]);
}

#[test]
fn grey_deep_and_transparent_files_become_colour() {
    let folder = tempfile::tempdir().unwrap();
    let images: [image::DynamicImage; 3] = [
        image::GrayImage::from_pixel(1, 1, [100].into()).into(),
        image::ImageBuffer::from_pixel(1, 1, image::Luma([100u16 * 257])).into(),
        image::RgbaImage::from_pixel(1, 1, [100, 100, 100, 7].into()).into(),
    ];
    for image in images {
        // The name is no guide to the format.
        let path = folder.path().join("photo.jpg");
        image.save_with_format(&path, image::ImageFormat::Png).unwrap();
        assert_eq!(Image::open(path).unwrap().pixels(), [100; 3]);
    }
}

#[test]
fn what_cannot_be_done_says_why() {
    let with = |key: &str, value| {
        let mut settings =
            json!({ "feature_extractor_type": "BitFeatureExtractor", "size": 8, "crop_size": 8 });
        settings[key] = value;
        processor(&settings)?.batch(&Cpu::default(), &wide_and_tall())
    };
    let cases = [
        ("image_processor_type", json!("DetrImageProcessor"), ErrorKind::Argument, "Detr"),
        (
            "size",
            json!({ "shortest_edge": 8, "longest_edge": 9 }),
            ErrorKind::Argument,
            "longest_edge",
        ),
        ("size", json!(-3), ErrorKind::Format, "`size`"),
        ("resample", json!(0), ErrorKind::Argument, "`resample`"),
        ("do_pad", json!(true), ErrorKind::Argument, "`do_pad`"),
        ("image_std", json!([1, 2]), ErrorKind::Format, "`image_std`"),
        ("crop_size", json!(1_000_000), ErrorKind::Argument, "from 1 to 16384"),
        ("do_center_crop", json!(false), ErrorKind::Shape, "14 by 8"),
    ];
    for (key, value, kind, part) in cases {
        assert_error(with(key, value), kind, &[part]);
    }
    assert_error(Image::open(input("text.json")), ErrorKind::Format, &["text.json", "JPEG or PNG"]);
    assert_error(Image::from_rgb(2, 2, vec![0; 4]), ErrorKind::Shape, &["4 bytes"]);
    let none = ImageProcessor::from_pretrained(crate::fixture("llama"));
    assert_error(none, ErrorKind::Io, &["preprocessor_config.json"]);
}
