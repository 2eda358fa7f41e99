//! Images as a model's input.

use std::path::Path;

use rayon::prelude::*;

use super::picture::Image;
use super::recipe::{Recipe, Scaling};
use super::resize::resize;
use crate::Result;
use crate::models::{Batch, Source};
use crate::prelude::*;

/// Prepares images as a checkpoint's were in training: scaled, cropped and normalised. It takes the
/// feature `images`.
///
/// ```
/// # use tensure::prelude::*;
/// # let fixtures = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/inputs");
/// # let (checkpoint, photo) = (fixtures.join("vit"), fixtures.join("wide.png"));
/// let processor = tensure::models::ImageProcessor::from_pretrained(checkpoint)?;
/// let images = processor.load(&Cpu::default(), &[photo])?;
/// assert_eq!(images.sizes(), [1, 3, 224, 224]);
/// # Ok::<(), tensure::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ImageProcessor {
    recipe: Recipe,
}

impl ImageProcessor {
    /// What `preprocessor_config.json` says, or in a checkpoint of timm's its `pretrained_cfg`.
    ///
    /// # Errors
    ///
    /// If the checkpoint has neither, or a setting is not supported. The error names it.
    pub fn from_pretrained(source: impl Into<Source>) -> Result<Self> {
        Ok(Self { recipe: Recipe::read(&source.into())? })
    }

    /// Scales an image's shorter side to this many pixels and keeps the central square, in place of
    /// the checkpoint's sizes.
    #[must_use]
    pub fn square(mut self, side: usize) -> Self {
        (self.recipe.scaling, self.recipe.crop) = (Scaling::Shorter(side), Some([side; 2]));
        self
    }

    /// [`batch`](Self::batch) of the images in some files, which are read on all threads.
    pub fn load<D: Device>(
        &self,
        dev: &D,
        paths: &[impl AsRef<Path>],
    ) -> Result<Tensor<(Batch, Const<3>, usize, usize), f32, D>> {
        let paths = Vec::from_iter(paths.iter().map(AsRef::as_ref));
        self.stack(dev, &in_parallel(paths.len(), &|at| self.fit(&Image::open(paths[at])?))?)
    }

    /// The model's input for some images: `(batch, colours, height, width)`.
    ///
    /// # Errors
    ///
    /// If there is no image, or the checkpoint's steps leave them with different sizes.
    pub fn batch<D: Device>(
        &self,
        dev: &D,
        images: &[Image],
    ) -> Result<Tensor<(Batch, Const<3>, usize, usize), f32, D>> {
        self.stack(dev, &in_parallel(images.len(), &|at| self.fit(&images[at]))?)
    }

    /// An image scaled and cropped, which is the first half of [`batch`](Self::batch). A data set
    /// takes a quarter of the memory in this form.
    pub fn fit(&self, image: &Image) -> Result<Image> {
        let windows = self.recipe.windows([image.height(), image.width()])?;
        let [height, width] = windows.each_ref().map(|window| window.kept.clone().count());
        Image::from_rgb(width, height, resize(image, windows, self.recipe.filter))
    }

    /// The second half of [`batch`](Self::batch), for the pixels of images that [fit](Self::fit).
    pub fn normalize<B: Dim, Height: Dim, Width: Dim, D: Device>(
        &self,
        pixels: &Tensor<(B, Height, Width, Const<3>), u8, D>,
    ) -> Result<Tensor<(B, Const<3>, Height, Width), f32, D>> {
        let Recipe { factor, statistics, .. } = self.recipe;
        let [mean, deviation] = statistics
            .map(|colours| pixels.device().try_tensor(colours.map(|x| (x / factor) as f32)));
        let centred =
            pixels.try_to_dtype::<f32>()?.try_realize::<(usize, usize, usize, Const<3>)>()?;
        let scaled = centred.try_sub(mean?)?.try_div(deviation?)?;
        scaled.try_permute(Axes4::<0, 3, 1, 2>)?.try_realize_from(pixels)
    }

    fn stack<D: Device>(
        &self,
        dev: &D,
        images: &[Image],
    ) -> Result<Tensor<(Batch, Const<3>, usize, usize), f32, D>> {
        let Some(first) = images.first() else { bail!(Argument, "a batch needs an image") };
        let sides = |image: &Image| (image.height(), image.width());
        if let Some(other) = images.iter().find(|image| sides(image) != sides(first)) {
            bail!(
                Shape,
                "the checkpoint makes one image {first:?} and another {other:?}; `square` makes them alike"
            );
        }
        let pixels = Vec::from_iter(images.iter().map(Image::pixels)).concat();
        let shape = (Batch(images.len()), first.height(), first.width(), Const);
        self.normalize(&dev.try_tensor_from_vec(pixels, shape)?)
    }
}

fn in_parallel(
    count: usize,
    image: &(dyn Fn(usize) -> Result<Image> + Sync),
) -> Result<Vec<Image>> {
    (0..count).into_par_iter().map(image).collect()
}
