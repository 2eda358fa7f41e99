//! Heads that classify texts and tokens, on any encoder of texts.

use super::layers::Renamed;
use super::{Batch, ConfigFile, Mask, PerToken, Pretrained, Seq, Source, Tokens};
use crate::prelude::*;
use crate::{Result, operation};

/// An encoder that a [`TextClassifier`] or a [`TokenClassifier`] can stand on.
pub trait TextEncoder: Pretrained<<Self as TextEncoder>::Device> {
    /// The path of the encoder in a checkpoint that has a head, such as `bert`.
    const NAME: &'static str;
    /// The width of a token's state.
    type Width: Dim;
    /// The element type of its states.
    type Element: Float;
    /// The device of its weights.
    type Device: Device;

    /// The width, as a value.
    fn width(&self) -> Self::Width;

    /// The last state of each token. An encoder that has no segments takes no notice of them.
    fn last_states(
        &self,
        tokens: &Tokens<Self::Device>,
        mask: Option<&Mask<Self::Device>>,
        segments: Option<&Tokens<Self::Device>>,
    ) -> Result<PerToken<Self::Width, Self::Element, Self::Device>>;

    /// A new head for whole texts, as this family's checkpoints have it.
    fn text_head<Classes: Dim>(
        &self,
        dev: &Self::Device,
        config: &ConfigFile,
        classes: Classes,
    ) -> Result<TextHead<Self::Width, Classes, Self::Element, Self::Device>>;
}

/// Scores the classes of a text by its first token's state. Its `forward` takes all the states.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct TextHead<Width: Dim, Classes: Dim, E: Float = f32, D: Device = Cpu> {
    /// The dropout before the pooler.
    pub input_dropout: Dropout,
    /// The pooler's layer.
    #[module(rename = "")]
    pub pooler: Renamed<LinearOf<Width, Width, E, D>>,
    /// The pooler's activation.
    pub activation: Activation,
    /// The dropout after the pooler.
    pub dropout: Dropout,
    /// The layer that scores the classes.
    #[module(rename = "")]
    pub classifier: Renamed<LinearOf<Width, Classes, E, D>>,
}

impl<Width: Dim, Classes: Dim, E: Float, D: Device> TextHead<Width, Classes, E, D> {
    /// A head with `tanh` and no dropout. `pooler` and `classifier` name those layers.
    #[operation("TextHead::new")]
    pub fn try_new(
        dev: &D,
        width: Width,
        classes: Classes,
        pooler: &str,
        classifier: &str,
    ) -> Result<Self> {
        Ok(Self {
            input_dropout: Dropout::try_new(0.0)?,
            pooler: Renamed::new(pooler, LinearOf::try_with_sizes(dev, width, width)?),
            activation: Activation::Tanh,
            dropout: Dropout::try_new(0.0)?,
            classifier: Renamed::new(classifier, LinearOf::try_with_sizes(dev, width, classes)?),
        })
    }

    /// The pooler's vector for each text, which transformers calls BERT's `pooler_output`.
    #[operation("TextHead")]
    pub fn try_pool(&self, states: &PerToken<Width, E, D>) -> Result<Tensor<(Batch, Width), E, D>> {
        let first = self.input_dropout.try_forward(&states.try_select(states.axis(Seq), 0)?)?;
        self.activation.try_forward(&self.pooler.try_forward(&first)?)
    }
}

impl<Width: Dim, Classes: Dim, E: Float, D: Device> Forward<PerToken<Width, E, D>>
    for TextHead<Width, Classes, E, D>
{
    type Output = Tensor<(Batch, Classes), E, D>;

    #[operation("TextHead")]
    fn try_forward(&self, states: &PerToken<Width, E, D>) -> Result<Self::Output> {
        self.classifier.try_forward(&self.dropout.try_forward(&self.try_pool(states)?)?)
    }
}

/// Scores the classes of each token by its state.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct TokenHead<Width: Dim, Classes: Dim, E: Float = f32, D: Device = Cpu> {
    /// The dropout of the states.
    pub dropout: Dropout,
    /// The layer that scores the classes.
    pub classifier: LinearOf<Width, Classes, E, D>,
}

impl<Width: Dim, Classes: Dim, E: Float, D: Device> Forward<PerToken<Width, E, D>>
    for TokenHead<Width, Classes, E, D>
{
    type Output = PerToken<Classes, E, D>;

    #[operation("TokenHead")]
    fn try_forward(&self, states: &PerToken<Width, E, D>) -> Result<Self::Output> {
        self.classifier.try_forward(&self.dropout.try_forward(states)?)
    }
}

fn token_head<M: TextEncoder, Classes: Dim>(
    encoder: &M,
    dev: &M::Device,
    config: &ConfigFile,
    classes: Classes,
) -> Result<TokenHead<M::Width, Classes, M::Element, M::Device>> {
    let classifier = LinearOf::try_with_sizes(dev, encoder.width(), classes)?;
    Ok(TokenHead { dropout: head_dropout(config)?, classifier })
}

/// A head's own dropout, or else that of the encoder's states.
pub(super) fn head_dropout(config: &ConfigFile) -> Result<Dropout> {
    let keys = ["classifier_dropout", "hidden_dropout_prob"];
    config.dropout(keys.into_iter().find(|key| config.contains(key)).unwrap_or("dropout"), 0.1)
}

/// Each entry is a classifier, its head and what makes one, the shape of its logits, and the ending of
/// the other's `architectures`.
macro_rules! classifiers {
    ($($(#[$doc:meta])* $name:ident $label:literal $head:ident $new_head:path, $shape:ty, $other:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Module)]
        #[non_exhaustive]
        pub struct $name<M: Module + TextEncoder, Classes: Dim = usize> {
            /// The encoder.
            #[module(rename = "")]
            pub encoder: Renamed<M>,
            /// What turns the encoder's last states into logits.
            #[module(rename = "")]
            pub head: $head<<M as TextEncoder>::Width, Classes, <M as TextEncoder>::Element, <M as TextEncoder>::Device>,
            /// The name of each class.
            pub labels: Vec<String>,
        }

        impl<M: TextEncoder, Classes: Dim> $name<M, Classes> {
            /// [`Pretrained::from_pretrained`], under the name that the families give it.
            ///
            /// # Errors
            ///
            /// Those of [`Pretrained::from_pretrained`].
            pub fn pretrained(dev: &M::Device, source: impl Into<Source>) -> Result<Self> {
                Self::from_pretrained(dev, source)
            }

            /// A checkpoint's encoder, frozen, under a head to train for these labels. The head has
            /// random weights, except for BERT's pooler if the checkpoint has one.
            ///
            /// # Errors
            ///
            /// Those of [`Pretrained::from_pretrained`], or if the labels are not `Classes` in number.
            pub fn with_new_head(
                dev: &M::Device,
                source: impl Into<Source>,
                labels: impl IntoIterator<Item: ToString>,
            ) -> Result<Self> {
                let (source, labels) = (source.into(), Vec::from_iter(labels.into_iter().map(|label| label.to_string())));
                let (classes, encoder) = (count(&labels)?, M::from_pretrained(dev, &source)?);
                let mut head = $new_head(&encoder, dev, &source.config()?, classes)?;
                load_pooler(&mut head, M::NAME, &source)?;
                Ok(Self { encoder: Renamed::new(M::NAME, encoder), head, labels })
            }

            /// The logits of the classes. `mask` hides padding, and `segments` tells the parts of a
            /// pair of texts apart.
            #[operation($label)]
            pub fn try_classify(
                &self,
                tokens: &Tokens<M::Device>,
                mask: Option<&Mask<M::Device>>,
                segments: Option<&Tokens<M::Device>>,
            ) -> Result<Tensor<$shape, M::Element, M::Device>> {
                self.head.try_forward(&self.encoder.last_states(tokens, mask, segments)?)
            }
        }

        impl<M: TextEncoder, Classes: Dim> Pretrained<M::Device> for $name<M, Classes> {
            fn from_config(dev: &M::Device, config: &ConfigFile) -> Result<Self> {
                let encoder = M::from_config(dev, config)?;
                // Both kinds call their last layer `classifier`, so the weights alone might fit.
                if let Some(kind) = config.text("architectures.0")?.filter(|kind| kind.ends_with($other)) {
                    bail!(Argument, "config.json has `{kind}` in `architectures`, which is no {}", $label);
                }
                let (classes, labels) = config.labels()?;
                let head = $new_head(&encoder, dev, config, classes)?;
                Ok(Self { encoder: Renamed::new(M::NAME, encoder), head, labels })
            }

            fn adapt(&self, weights: &mut StateDict) -> Result<()> {
                adapt_under_head(&*self.encoder, &self.head, weights)
            }

            fn read_other_files(&mut self, source: &Source) -> Result<()> {
                self.encoder.read_other_files(source)
            }
        }
    )*};
}

classifiers! {
    /// An encoder with a head that classifies whole texts, as by their sentiment.
    ///
    /// ```
    /// use tensure::models::{AnySize, Batch, DistilBert, Seq, TextClassifier};
    /// use tensure::prelude::*;
    ///
    /// # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/models/families/distilbert_text");
    /// let dev = Cpu::default();
    /// let model = TextClassifier::<DistilBert<AnySize>>::pretrained(&dev, folder)?;
    /// let logits = model.classify(&dev.tensor_from_vec([2, 7, 3], (Batch(1), Seq(3))), None, None);
    /// assert_eq!(logits.sizes(), [1, model.labels.len()]);
    /// # Ok::<(), tensure::Error>(())
    /// ```
    TextClassifier "TextClassifier" TextHead M::text_head, (Batch, Classes), "ForTokenClassification";

    /// An encoder with a head that classifies each token, as to find names.
    TokenClassifier "TokenClassifier" TokenHead token_head, (Batch, Seq, Classes), "ForSequenceClassification";
}

fn count<Classes: Dim>(labels: &[String]) -> Result<Classes> {
    let count = labels.len();
    ensure!(count > 0, Argument, "a head needs at least one label");
    Classes::from_size(count).ok_or_else(|| {
        let fixed = Classes::STATIC.unwrap_or_default();
        error!(Shape, "there are {count} labels, but the model's type has {fixed} classes")
    })
}

/// Loads the part of a head that a checkpoint counts to the encoder called `name`.
fn load_pooler(head: &mut dyn Module, name: &str, source: &Source) -> Result<()> {
    let (weights, mut pooler) = (source.weights()?, StateDict::new());
    for part in [format!("{name}.pooler"), "pooler".into()] {
        pooler.insert_part(&format!("{name}.pooler"), weights.part(&part));
    }
    let options = LoadOptions::new().convert_types().allow_missing().allow_unexpected();
    head.load_state_dict(&pooler, options).map(drop)
}

/// Lets the encoder adapt all but the head's tensors, and puts what it keeps under its name.
fn adapt_under_head<M: TextEncoder>(
    encoder: &M,
    head: &dyn Module,
    weights: &mut StateDict,
) -> Result<()> {
    let (own, mut heads) = (head.state_dict()?, weights.clone());
    heads.retain(|name| own.contains(name));
    weights.retain(|name| !own.contains(name));
    encoder.adapt(weights)?;
    weights.rename(|name| format!("{}.{name}", M::NAME))?;
    weights.merge(heads)
}
