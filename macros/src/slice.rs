//! `s![]`: turns each entry into a value whose type carries whatever the compiler can know.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{
    Expr, ExprRange, Lit, RangeLimits, Token, UnOp,
    parse::{Parse, ParseStream, Parser},
    punctuated::Punctuated,
};

pub fn expand(input: TokenStream) -> syn::Result<TokenStream> {
    let entries = Punctuated::<Entry, Token![,]>::parse_terminated.parse2(input)?;
    let entries = entries.iter().map(Entry::expand).collect::<syn::Result<Vec<_>>>()?;
    Ok(quote!((#(#entries,)*)))
}

/// `what` or `what;step`.
struct Entry {
    what: Expr,
    step: Option<Expr>,
}

impl Parse for Entry {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let what = input.parse()?;
        let step = input.parse::<Option<Token![;]>>()?.map(|_| input.parse()).transpose()?;
        Ok(Self { what, step })
    }
}

impl Entry {
    fn expand(&self) -> syn::Result<TokenStream> {
        let step = self.step.as_ref().map(Number::new);
        if let Some(Number::Fixed { literal: Some(0), .. }) = step {
            return Err(syn::Error::new_spanned(&self.step, "the step of a slice cannot be 0"));
        }
        let module = module();
        match (ungroup(&self.what), Number::new(&self.what), step) {
            (Expr::Range(range), _, step) => Ok(expand_range(range, step)),
            (_, Number::Fixed { .. }, Some(_)) => {
                Err(syn::Error::new_spanned(&self.what, "only a range can have a step"))
            }
            // An index, a range or `NewAxis`: its type tells which.
            (other, Number::Variable(_), None) => Ok(other.to_token_stream()),
            (range, Number::Variable(_), Some(step)) => {
                let step = step.value();
                Ok(quote!(#module::StepRange::from(#range).step(#step)))
            }
            (_, index, None) => {
                let index = index.as_type(quote!(FromEnd));
                Ok(quote!(#module::OneIndex::<#index>::NEW))
            }
        }
    }
}

fn expand_range(range: &ExprRange, step: Option<Number>) -> TokenStream {
    let module = module();
    let start = range.start.as_deref().map(Number::new);
    let end = range.end.as_deref().map(Number::new);
    let inclusive = matches!(range.limits, RangeLimits::Closed(_));

    if start.is_none() && end.is_none() {
        match step {
            None | Some(Number::Fixed { literal: Some(1), negative: false, .. }) => {
                return quote!(::core::ops::RangeFull);
            }
            Some(Number::Fixed { literal: Some(1), .. }) => return quote!(#module::Reversed),
            _ => {}
        }
    }
    if [&start, &end, &step].iter().any(|number| matches!(number, Some(Number::Variable(_)))) {
        let stop = if inclusive { quote!(through) } else { quote!(end) };
        let calls = [(quote!(start), start), (stop, end), (quote!(step), step)];
        let calls = calls.iter().filter_map(|(method, number)| {
            let value = number.as_ref()?.value();
            Some(quote!(.#method(#value)))
        });
        return quote!(#module::StepRange::ALL #(#calls)*);
    }

    let bound = |number: Number| number.as_type(quote!(FromEnd));
    let start = start.map_or(quote!(::tensure::shapes::Const<0>), bound);
    let end = end.map_or(quote!(#module::End), bound);
    let end = if inclusive { quote!(#module::Through<#end>) } else { end };
    let step = step.map_or(quote!(::tensure::shapes::Const<1>), |n| n.as_type(quote!(Backward)));
    quote!(#module::Span::<#start, #end, #step>::NEW)
}

/// A bound, an index or a step.
enum Number {
    /// A literal or a `{CONSTANT}`, perhaps negated.
    Fixed { magnitude: TokenStream, literal: Option<usize>, negative: bool },
    /// Any other expression.
    Variable(TokenStream),
}

impl Number {
    fn new(expression: &Expr) -> Self {
        let (unsigned, negative) = match ungroup(expression) {
            Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => (ungroup(&unary.expr), true),
            other => (other, false),
        };
        match unsigned {
            Expr::Block(block) => {
                // With braces of the macro's own, rustc does not tell the user to remove theirs.
                let statements = &block.block.stmts;
                Self::Fixed { magnitude: quote!({ #(#statements)* }), literal: None, negative }
            }
            Expr::Lit(literal)
                if let Lit::Int(integer) = &literal.lit
                    && let Ok(value) = integer.base10_parse::<usize>() =>
            {
                let negative = negative && value != 0;
                Self::Fixed { magnitude: quote!(#value), literal: Some(value), negative }
            }
            _ => Self::Variable(expression.to_token_stream()),
        }
    }

    /// `Const<N>`, or `negated<N>`.
    fn as_type(&self, negated: TokenStream) -> TokenStream {
        let module = module();
        match self {
            Self::Fixed { magnitude, negative: true, .. } => quote!(#module::#negated<#magnitude>),
            Self::Fixed { magnitude, .. } | Self::Variable(magnitude) => {
                quote!(::tensure::shapes::Const<#magnitude>)
            }
        }
    }

    /// An expression that `StepRange`'s methods accept.
    fn value(&self) -> TokenStream {
        let module = module();
        match self {
            Self::Fixed { magnitude, negative, .. } => {
                let variant = if *negative { quote!(FromEnd) } else { quote!(FromStart) };
                quote!(#module::Position::#variant(const { #magnitude }))
            }
            Self::Variable(expression) => expression.clone(),
        }
    }
}

/// Looks through the invisible group that wraps an argument of a `macro_rules!` macro.
fn ungroup(expression: &Expr) -> &Expr {
    match expression {
        Expr::Group(group) => ungroup(&group.expr),
        other => other,
    }
}

fn module() -> TokenStream {
    quote!(::tensure::shapes::slice)
}
