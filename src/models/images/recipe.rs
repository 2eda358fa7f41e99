//! What a checkpoint's files say is to be done to an image.

use super::resize::{Filter, Window};
use crate::Result;
use crate::models::{ConfigFile, Source};

const FILE: &str = "preprocessor_config.json";
/// The longest side of a result. A file that asks for more would only exhaust the memory.
const MAX_SIDE: usize = 1 << 14;

/// A mean and a deviation for each colour.
type Statistics = [[f64; 3]; 2];

const HALVES: Statistics = [[0.5; 3]; 2];
const IMAGENET: Statistics = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]];
const CLIP: Statistics =
    [[0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]];

#[derive(Clone, Copy, Debug)]
pub enum Scaling {
    None,
    /// To a height and a width.
    Exactly([usize; 2]),
    /// In proportion, so that the shorter side has this length.
    Shorter(usize),
}

#[derive(Clone, Debug)]
pub struct Recipe {
    pub scaling: Scaling,
    pub filter: Filter,
    /// The height and width of the central part that is kept.
    pub crop: Option<[usize; 2]>,
    /// Whether half of an odd margin is rounded to even, as timm does, and not down.
    rounds_to_even: bool,
    /// What a byte is multiplied by before it is normalised.
    pub factor: f64,
    pub statistics: Statistics,
}

impl Recipe {
    pub fn read(source: &Source) -> Result<Self> {
        let config = source.config();
        if let Some(config) =
            config.as_ref().ok().filter(|config| config.contains("pretrained_cfg"))
        {
            return Self::of_timm(config);
        }
        let Some(file) = source.settings(FILE)? else {
            config?;
            bail!(Io, "{source} has no {FILE}, and no `pretrained_cfg` in its config.json")
        };
        let stated = file.text("image_processor_type")?.or(file.text("feature_extractor_type")?);
        match stated {
            Some(name) => Self::of_transformers(&file, name),
            None => Self::of_transformers(&file, config?.text("model_type")?.unwrap_or("none")),
        }
    }

    fn of_timm(config: &ConfigFile) -> Result<Self> {
        let key = |name: &str| format!("pretrained_cfg.{name}");
        let unsupported =
            |name| error!(Argument, "config.json has a `{}` that is not supported", key(name));
        let crop = match config.integers(&key("input_size"))?[..] {
            [] => [224; 2],
            [3, height, width] => [height, width].map(|side| side as usize),
            _ => return Err(unsupported("input_size")),
        };
        let share = config.number(&key("crop_pct"))?.unwrap_or(0.875);
        let scaled = crop.map(|side| (side as f64 / share) as usize);
        let scaling = match config.text(&key("crop_mode"))?.unwrap_or("center") {
            "squash" => Scaling::Exactly(scaled),
            "center" if crop[0] == crop[1] => Scaling::Shorter(scaled[0]),
            _ => return Err(unsupported("crop_mode")),
        };
        let filter = match config.text(&key("interpolation"))?.unwrap_or("bicubic") {
            "bilinear" => Filter::Bilinear,
            "bicubic" => Filter::Bicubic,
            "lanczos" => Filter::Lanczos,
            _ => return Err(unsupported("interpolation")),
        };
        let statistics = statistics(config, [&key("mean"), &key("std")], IMAGENET)?;
        let (crop, factor) = (Some(crop), 1.0 / 255.0);
        Ok(Self { scaling, filter, crop, rounds_to_even: true, factor, statistics })
    }

    /// Each of transformers' processors has its own defaults, and its own meaning for a lone size.
    fn of_transformers(file: &ConfigFile, name: &str) -> Result<Self> {
        let endings = ["Fast", "Pil", "ImageProcessor", "FeatureExtractor"];
        let kind = endings.iter().fold(name, |name, end| name.trim_end_matches(end)).to_lowercase();
        let is_convnext = matches!(&*kind, "convnext" | "convnextv2" | "resnet");
        let (default, resample, crops, usual) = match &*kind {
            "vit" | "swin" => (Scaling::Exactly([224; 2]), 2, false, HALVES),
            "deit" => (Scaling::Exactly([256; 2]), 3, true, HALVES),
            "siglip" => (Scaling::Exactly([224; 2]), 3, false, HALVES),
            "clip" | "bit" | "dinov2" => (Scaling::Shorter(224), 3, true, CLIP),
            _ if is_convnext => (Scaling::Shorter(384), 3, false, HALVES),
            _ => bail!(
                Argument,
                "{FILE} is for `{name}`, but its `image_processor_type` must be that of ViT, DeiT, \
                 SigLIP, CLIP, BiT or ConvNeXt"
            ),
        };
        file.expect("do_pad", false)?;
        let is_on = |key, default| file.flag(key).map(|flag| flag.unwrap_or(default));
        let is_square = matches!(default, Scaling::Exactly(_));
        let mut scaling =
            size(file, "size", is_on("default_to_square", is_square)?)?.unwrap_or(default);
        let mut crop = match size(file, "crop_size", true)? {
            _ if !is_on("do_center_crop", crops)? => None,
            Some(Scaling::Exactly(sides)) => Some(sides),
            None if crops => Some([224; 2]),
            _ => bail!(Format, "{FILE} needs a height and a width for `crop_size`"),
        };
        if !is_on("do_resize", true)? {
            scaling = Scaling::None;
        } else if is_convnext {
            let (Scaling::Shorter(side), None) = (scaling, crop) else {
                bail!(
                    Argument,
                    "{FILE} needs a `shortest_edge` for `size`, and no `do_center_crop`"
                )
            };
            let scaled = (side as f64 / file.number("crop_pct")?.unwrap_or(0.875)) as usize;
            scaling =
                if side < 384 { Scaling::Shorter(scaled) } else { Scaling::Exactly([side; 2]) };
            crop = Some([side; 2]);
        }
        let filter = match file.integer("resample")?.unwrap_or(resample) {
            1 => Filter::Lanczos,
            2 => Filter::Bilinear,
            3 => Filter::Bicubic,
            other => bail!(Argument, "{FILE} has {other} for `resample`, which is not 1, 2 or 3"),
        };
        let factor = file.number("rescale_factor")?.unwrap_or(1.0 / 255.0);
        let factor = if is_on("do_rescale", true)? { factor } else { 1.0 };
        let statistics = match is_on("do_normalize", true)? {
            true => statistics(file, ["image_mean", "image_std"], usual)?,
            false => [[0.0; 3], [1.0; 3]],
        };
        Ok(Self { scaling, filter, crop, rounds_to_even: false, factor, statistics })
    }

    /// What becomes of an image's height and its width.
    pub fn windows(&self, sides: [usize; 2]) -> Result<[Window; 2]> {
        let shorter = sides[0].min(sides[1]);
        let scaled = match self.scaling {
            Scaling::None => sides,
            Scaling::Exactly(sides) => sides,
            Scaling::Shorter(length) => sides.map(|side| side.saturating_mul(length) / shorter),
        };
        let [height, width] = self.crop.unwrap_or(scaled);
        ensure!(
            !scaled.contains(&0)
                && [height, width].iter().all(|side| (1..=MAX_SIDE).contains(side)),
            Argument,
            "an image would be scaled to {} by {} pixels and cut to {width} by {height}, where a side \
             must be from 1 to {MAX_SIDE}",
            scaled[1],
            scaled[0]
        );
        Ok([(scaled[0], height), (scaled[1], width)].map(|(scaled, kept)| {
            let margin = (scaled as f64 - kept as f64) / 2.0;
            let start =
                if self.rounds_to_even && margin > 0.0 { margin.round_ties_even() } else { margin };
            Window { scaled, kept: start as i64..(start as i64).saturating_add(kept as i64) }
        }))
    }
}

/// A size that is written as a number, a pair, or an object.
fn size(file: &ConfigFile, key: &str, is_square: bool) -> Result<Option<Scaling>> {
    let part = |name| file.size::<usize>(&format!("{key}.{name}"));
    let Ok(mut names) = file.keys(key) else {
        return Ok(Some(match file.integers(key)?[..] {
            [side @ (1..)] if is_square => Scaling::Exactly([side as usize; 2]),
            [side @ (1..)] => Scaling::Shorter(side as usize),
            [height @ (1..), width @ (1..)] => Scaling::Exactly([height as usize, width as usize]),
            _ => bail!(Format, "{FILE} has no size for `{key}`"),
        }));
    };
    names.retain(|name| file.contains(&format!("{key}.{name}")));
    names.sort_unstable();
    Ok(match names[..] {
        [] => None,
        ["height", "width"] => Some(Scaling::Exactly([part("height")?, part("width")?])),
        ["shortest_edge"] => Some(Scaling::Shorter(part("shortest_edge")?)),
        _ => bail!(
            Argument,
            "{FILE} gives `{key}` by `{}`, which is not supported",
            names.join("` and `")
        ),
    })
}

fn statistics(file: &ConfigFile, keys: [&str; 2], usual: Statistics) -> Result<Statistics> {
    let colours = |at: usize| match file.numbers(keys[at])?.as_deref() {
        None => Ok(usual[at]),
        Some(&[all]) => Ok([all; 3]),
        Some(&[red, green, blue]) => Ok([red, green, blue]),
        Some(other) => bail!(Format, "`{}` has {} numbers, for 3 colours", keys[at], other.len()),
    };
    let [mean, deviation] = [colours(0)?, colours(1)?];
    ensure!(!deviation.contains(&0.0), Format, "`{}` has a deviation of 0", keys[1]);
    Ok([mean, deviation])
}
