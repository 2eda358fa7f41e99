//! The optimizers. Their rules and defaults are PyTorch's.

use tensure_kernels::traits::Update;

use super::Optimizer;
use super::engine::{Engine, not_negative};
use crate::error::Result;

/// An optimizer's own settings.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rule {
    kind: Kind,
    momentum: f64,
    nesterov: bool,
    centered: bool,
    /// How slowly the averages of the gradient and of its square move.
    betas: [f64; 2],
    eps: f64,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Sgd,
    Adam,
    AdamW,
    RmsProp,
}

impl Rule {
    pub fn check(&self) -> Result<()> {
        not_negative("momentum", self.momentum)?;
        not_negative("eps", self.eps)?;
        ensure!(
            !self.nesterov || self.momentum > 0.0,
            Argument,
            "Nesterov's momentum needs a momentum above zero"
        );
        for beta in self.betas {
            ensure!(
                (0.0..1.0).contains(&beta),
                Argument,
                "a beta or alpha must be at least 0 and below 1, not {beta}"
            );
        }
        Ok(())
    }

    /// The kernel's rule for a parameter's step number `step`, counted from 1.
    pub fn update(&self, rate: f64, decay: f64, step: u64) -> Update {
        let Self { kind, momentum, nesterov, centered, betas, eps } = *self;
        let adam = |decay, shrink| {
            let [first, second] = betas.map(|beta| 1.0 - beta.powf(step as f64));
            Update::Adam {
                rate: rate / first,
                betas,
                scale: second.sqrt().recip(),
                eps,
                decay,
                shrink,
            }
        };
        match kind {
            Kind::Sgd => Update::Sgd { rate, momentum, nesterov, decay },
            Kind::Adam => adam(decay, 1.0),
            Kind::AdamW => adam(0.0, 1.0 - rate * decay),
            Kind::RmsProp => {
                Update::RmsProp { rate, alpha: betas[1], eps, decay, momentum, centered }
            }
        }
    }

    /// PyTorch's names for the states that the kernel keeps, in its order.
    pub fn state_names(&self) -> Vec<&'static str> {
        let momentum = (self.momentum != 0.0).then_some("momentum_buffer");
        match self.kind {
            Kind::Sgd => momentum.into_iter().collect(),
            Kind::Adam | Kind::AdamW => vec!["exp_avg", "exp_avg_sq"],
            Kind::RmsProp => [Some("square_avg"), self.centered.then_some("grad_avg"), momentum]
                .into_iter()
                .flatten()
                .collect(),
        }
    }
}

/// Stochastic gradient descent, plain or with momentum.
///
/// ```
/// # use tensure::prelude::*;
/// let mut weight = Param::new(&Cpu::default().tensor(2f32));
/// let gradients = (weight.tensor() * 0.0).backward();
/// Sgd::new(0.1).weight_decay(0.5).step(&mut weight, &gradients)?;
/// assert_eq!(weight.tensor().item(), 1.9);
/// # Ok::<(), tensure::Error>(())
/// ```
#[derive(Debug)]
pub struct Sgd(Engine);

/// Adam, with betas 0.9 and 0.999, eps 1e-8 and no weight decay unless set.
#[derive(Debug)]
pub struct Adam(Engine);

/// Adam with decoupled weight decay, which is 0.01 unless set.
///
/// ```
/// # use tensure::prelude::*;
/// let mut weight = Param::new(&Cpu::default().tensor(1f32));
/// let gradients = (weight.tensor() * 0.5).backward();
/// AdamW::new(0.1).weight_decay(0.1).step(&mut weight, &gradients)?;
/// assert!((weight.tensor().item() - 0.89).abs() < 1e-6);
/// # Ok::<(), tensure::Error>(())
/// ```
#[derive(Debug)]
pub struct AdamW(Engine);

/// RMSprop, with alpha 0.99 and eps 1e-8 unless set.
#[derive(Debug)]
pub struct RmsProp(Engine);

/// Each entry is an optimizer, its default decay and second beta, and its setters.
macro_rules! optimizers {
    ($($name:ident $decay:literal $beta:literal {
        $($(#[$doc:meta])* $setter:ident($($argument:ident),*) $field:ident = $value:expr;)*
    })*) => {$(
        impl $name {
            /// The optimizer with this learning rate.
            pub fn new(learning_rate: f64) -> Self {
                let rule = Rule { kind: Kind::$name, momentum: 0.0, nesterov: false, centered: false, betas: [0.9, $beta], eps: 1e-8 };
                Self(Engine::new(rule, learning_rate, $decay))
            }

            $($(#[$doc])*
            pub fn $setter(mut self, $($argument: f64),*) -> Self {
                self.0.rule.$field = $value;
                self
            })*
        }

        impl Optimizer for $name {
            fn engine(&self) -> &Engine {
                &self.0
            }

            fn engine_mut(&mut self) -> &mut Engine {
                &mut self.0
            }
        }
    )*};
}

optimizers! {
    Sgd 0.0 0.0 {
        /// Sets the share of the last step's direction that the next keeps.
        momentum(momentum) momentum = momentum;
        /// Makes the momentum Nesterov's.
        nesterov() nesterov = true;
    }
    Adam 0.0 0.999 {
        /// Sets how slowly the averages of the gradient and of its square move.
        betas(first, second) betas = [first, second];
        /// Sets what is added to the divisor.
        eps(eps) eps = eps;
    }
    AdamW 0.01 0.999 {
        /// Sets how slowly the averages of the gradient and of its square move.
        betas(first, second) betas = [first, second];
        /// Sets what is added to the divisor.
        eps(eps) eps = eps;
    }
    RmsProp 0.0 0.99 {
        /// Sets how slowly the average of the squared gradient moves.
        alpha(alpha) betas = [alpha; 2];
        /// Sets what is added to the divisor.
        eps(eps) eps = eps;
        /// Sets the share of the last step's direction that the next keeps.
        momentum(momentum) momentum = momentum;
        /// Divides by the gradient's deviation in place of its root mean square.
        centered() centered = true;
    }
}
