//! The elementwise functions, and what the gradient of each is computed from.

use super::Map;
use crate::DType;

/// An argument of a gradient's kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// The gradient of the function's result.
    Upstream,
    /// The function's input with this number.
    Input(u8),
    /// The function's result.
    Output,
    /// The scalar zero.
    Zero,
}

/// How the gradient of one input is found.
#[derive(Clone, Copy, Debug)]
pub enum Derivative {
    /// It is the upstream gradient itself.
    Identity,
    /// It is zero, as for a step function.
    Zero,
    /// One kernel computes it from these arguments, so no others need to be kept.
    Kernel(Map, &'static [Argument]),
    /// It has no kernel. Its rule in operations computes it from these arguments.
    Composed(&'static [Argument]),
}

/// The Bernoulli numbers B₂ to B₁₄, of which the asymptotic series of ln Γ and its derivatives are made.
pub const BERNOULLI: [f64; 7] =
    [1. / 6., -1. / 30., 1. / 42., -1. / 30., 5. / 66., -691. / 2730., 7. / 6.];

/// How far an argument is moved up, for those series to have the precision of `f64`.
pub const GAMMA_SHIFT: u8 = 10;

const G: Argument = Argument::Upstream;
const A: Argument = Argument::Input(0);
const B: Argument = Argument::Input(1);
const C: Argument = Argument::Input(2);
const Y: Argument = Argument::Output;
const ZERO: Argument = Argument::Zero;

/// Each row has a function, its name, its inputs and their derivatives. `own(..)` is a kernel of the
/// function's own, `Other(..)` the value of another function, `composed(..)` no kernel, and `none()`
/// no gradient.
macro_rules! functions {
    (@rule $function:expr, $input:expr, none()) => { None };
    (@rule $function:expr, $input:expr, zero()) => { Some(Derivative::Zero) };
    (@rule $function:expr, $input:expr, identity()) => { Some(Derivative::Identity) };
    (@rule $function:expr, $input:expr, composed($($argument:ident),*)) => {
        Some(Derivative::Composed(&[$($argument),*]))
    };
    (@rule $function:expr, $input:expr, own($($argument:ident),*)) => {
        Some(Derivative::Kernel(Map::Gradient($function, $input), &[$($argument),*]))
    };
    (@rule $function:expr, $input:expr, $other:ident($($argument:ident),*)) => {
        Some(Derivative::Kernel(Map::Value(Function::$other), &[$($argument),*]))
    };
    ($($(#[$doc:meta])* $function:ident $name:literal: $($input:tt $rule:ident $arguments:tt),+;)*) => {
        /// A function of one element of each input.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function {
            $(#[doc = concat!("`", $name, "`.")] $(#[$doc])* $function,)*
        }

        impl Function {
            /// The variants in order, as the body of a C `enum`.
            pub const VARIANTS: &str = concat!($(stringify!($function), ", "),*);

            #[cfg(test)]
            pub(crate) const ALL: &[Self] = &[$(Self::$function),*];

            /// The function's name in snake case.
            pub fn name(self) -> &'static str {
                match self { $(Self::$function => $name,)* }
            }

            /// The number of inputs.
            #[inline]
            pub fn arity(self) -> usize {
                match self { $(Self::$function => const { [$($input),+].len() },)* }
            }

            /// How to find the gradient of an input, if it has one.
            #[inline]
            pub fn derivative(self, input: usize) -> Option<Derivative> {
                match (self, input) {
                    $($((Self::$function, $input) => {
                        functions!(@rule Self::$function, $input, $rule $arguments)
                    })+)*
                    _ => None,
                }
            }
        }
    };
}

functions! {
    /// The input in the target's type. Floats round towards zero and saturate on becoming
    /// integers, integers wrap, and a complex number gives its real part.
    Convert "convert": 0 Convert(G);

    Add "add": 0 identity(), 1 identity();
    Sub "sub": 0 identity(), 1 Neg(G);
    Mul "mul": 0 own(G, B), 1 own(G, A);
    /// Integers round down, and give 0 for a zero divisor.
    Div "div": 0 own(G, B), 1 own(G, A, B);
    Minimum "minimum": 0 own(G, A, B), 1 own(G, A, B);
    Maximum "maximum": 0 own(G, A, B), 1 own(G, A, B);
    /// The inputs are the value and its two bounds.
    Clamp "clamp": 0 own(G, A, B, C), 1 none(), 2 none();
    /// The same values, with gradients for the bounds too. A tie splits the gradient.
    ClampBetween "clamp_between": 0 own(G, A, B, C), 1 own(G, A, B, C), 2 own(G, A, B, C);
    /// The inputs are the value and the replacements of NaN, infinity and minus infinity.
    NanToNum "nan_to_num": 0 composed(G, A), 1 none(), 2 none(), 3 none();
    /// `(x - mean) * scale + shift`, which is a batch norm.
    Normalize "normalize": 0 none(), 1 none(), 2 none(), 3 none();

    Neg "neg": 0 Neg(G);
    Abs "abs": 0 own(G, A);
    Sign "sign": 0 zero();
    Floor "floor": 0 zero();
    Ceil "ceil": 0 zero();
    /// Ties go to the even neighbour.
    Round "round": 0 zero();
    Trunc "trunc": 0 zero();
    Recip "recip": 0 own(G, Y);
    Sqrt "sqrt": 0 own(G, Y);
    Rsqrt "rsqrt": 0 own(G, Y);
    Square "square": 0 own(G, A);
    Cube "cube": 0 own(G, A);
    Relu "relu": 0 own(G, Y);
    /// The second input is the slope below zero.
    Prelu "prelu": 0 own(G, A, B), 1 own(G, A);

    Eq "eq": 0 none(), 1 none();
    Ne "ne": 0 none(), 1 none();
    Lt "lt": 0 none(), 1 none();
    Le "le": 0 none(), 1 none();
    IsNan "is_nan": 0 none();
    IsFinite "is_finite": 0 none();
    And "bitand": 0 none(), 1 none();
    Or "bitor": 0 none(), 1 none();
    Xor "bitxor": 0 none(), 1 none();
    /// A negative count, or one of the type's width or more, shifts every bit out.
    Shl "shl": 0 none(), 1 none();
    /// As for `Shl`. The sign stays.
    Shr "shr": 0 none(), 1 none();
    /// The second input where the first is true, else the third.
    Choose "choose": 0 none(), 1 Choose(A, G, ZERO), 2 Choose(A, ZERO, G);

    Conj "conj": 0 Conj(G);
    Imag "imag": 0 Complex(ZERO, G);
    Angle "angle": 0 own(G, A);
    /// The inputs are the real and the imaginary part.
    Complex "complex": 0 Convert(G), 1 Imag(G);

    // From here on, a function of floats takes many instructions.
    /// It has the divisor's sign. Integers give 0 for a zero divisor.
    Rem "remainder": 0 identity(), 1 own(G, A, B);
    /// Integers wrap, and a negative power of one is rounded towards zero.
    Pow "pow": 0 own(G, A, B), 1 own(G, A, B);
    Exp "exp": 0 own(G, Y);
    Expm1 "expm1": 0 own(G, Y);
    Ln "ln": 0 own(G, A);
    Log1p "log1p": 0 own(G, A);
    Log2 "log2": 0 own(G, A);
    Log10 "log10": 0 own(G, A);
    Sin "sin": 0 own(G, A);
    Cos "cos": 0 own(G, A);
    Tan "tan": 0 own(G, Y);
    Asin "asin": 0 own(G, A);
    Acos "acos": 0 own(G, A);
    Atan "atan": 0 own(G, A);
    Atan2 "atan2": 0 own(G, A, B), 1 own(G, A, B);
    Sinh "sinh": 0 own(G, A);
    Cosh "cosh": 0 own(G, A);
    Tanh "tanh": 0 own(G, Y);
    Erf "erf": 0 own(G, A);
    Erfinv "erfinv": 0 own(G, Y);
    Lgamma "lgamma": 0 composed(G, A);
    Digamma "digamma": 0 own(G, A);

    /// The second input is the scale below zero.
    Elu "elu": 0 own(G, A, B), 1 none();
    Gelu "gelu": 0 own(G, A);
    FastGelu "fast_gelu": 0 own(G, A);
    Silu "silu": 0 own(G, A);
    Sigmoid "sigmoid": 0 own(G, Y);
    Softplus "softplus": 0 own(G, A);
    Mish "mish": 0 own(G, A);
}

impl Function {
    /// The first of the functions that take many instructions for each float.
    pub const FIRST_COSTLY: Self = Self::Rem;

    /// Whether backends compute the function for this type.
    #[inline]
    pub fn is_defined_for(self, dtype: DType) -> bool {
        use Function::*;
        match self {
            Convert | Choose | Eq | Ne => true,
            Add | Sub | Mul | Div | Neg | Abs | Square => dtype != DType::Bool,
            Rem | Pow | Minimum | Maximum | Clamp | ClampBetween | Sign | Relu | Lt | Le => {
                dtype != DType::Bool && !dtype.is_complex()
            }
            Recip | Exp | IsNan | IsFinite => dtype.is_differentiable(),
            Conj | Imag | Angle | Complex => dtype.is_complex(),
            And | Or => !dtype.is_differentiable(),
            Xor | Shl | Shr => !dtype.is_differentiable() && dtype != DType::Bool,
            _ => dtype.is_float(),
        }
    }
}
