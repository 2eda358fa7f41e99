//! `#[derive(Module)]`: visits a struct's fields under their names, and converts it field by field.

mod conversion;

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, Data, DeriveInput, GenericParam, Generics, Ident, LitStr, Member, Type};

/// A struct as the derive sees it.
struct Model {
    name: Ident,
    generics: Generics,
    fields: Vec<Field>,
    stateless: bool,
}

struct Field {
    member: Member,
    ty: Type,
    options: Options,
}

/// What `#[module(..)]` says.
#[derive(Default)]
struct Options {
    skip: bool,
    linear: bool,
    stateless: bool,
    rename: Option<String>,
}

pub fn derive(input: TokenStream) -> syn::Result<TokenStream> {
    let DeriveInput { ident, generics, data, attrs, .. } = syn::parse2(input)?;
    let Data::Struct(data) = data else {
        return Err(syn::Error::new(ident.span(), "`Module` can be derived for structs only"));
    };
    let field = |(field, member): (&syn::Field, Member)| {
        let mut options = options(&field.attrs, &["skip", "rename", "linear"])?;
        options.skip |= generics.type_params().map(|p| &p.ident).any(|parameter| {
            *parameter == field.ty.to_token_stream().to_string()
                && conversion::is_bound_by(&generics, parameter, &["Dim", "ConstDim"])
                && !conversion::is_bound_by(&generics, parameter, &["Module"])
        });
        Ok(Field { member, ty: field.ty.clone(), options })
    };
    let fields = data
        .fields
        .iter()
        .zip(data.fields.members())
        .map(field)
        .collect::<syn::Result<Vec<_>>>()?;
    let stateless = options(&attrs, &["stateless"])?.stateless || fields.is_empty();
    let model = Model { name: ident, generics, fields, stateless };
    Ok([visit(&model), conversion::implement(&model)].into_iter().collect())
}

fn visit(model: &Model) -> TokenStream {
    let visited = || model.fields.iter().filter(|field| !field.options.skip);
    let visits = visited().map(|Field { member, ty, options }| {
        let name = options.rename.clone().unwrap_or_else(|| match member {
            Member::Named(name) => name.to_string().trim_start_matches("r#").to_owned(),
            Member::Unnamed(position) => position.index.to_string(),
        });
        let (visitor, this) = (quote!(visitor), quote!(self));
        match model.is_dim(ty) {
            Some(is_dim) => quote_spanned! {ty.span()=>
                <#ty as ::tensure::nn::field::Field<#is_dim>>::visit_field(&#this.#member, #name, #visitor);
            },
            None if options.linear => quote_spanned!(ty.span()=> #visitor.linear(#name, &#this.#member);),
            None => quote_spanned!(ty.span()=> #visitor.child::<#ty>(#name, &#this.#member);),
        }
    });
    let mut generics = model.generics.clone();
    for Field { ty, .. } in visited().filter(|field| model.needs_bound(&field.ty)) {
        generics.make_where_clause().predicates.push(syn::parse_quote!(#ty: ::tensure::nn::Module));
    }
    let (name, (parameters, arguments, bounds)) = (&model.name, generics.split_for_impl());
    quote! {
        #[automatically_derived]
        impl #parameters ::tensure::nn::Module for #name #arguments #bounds {
            fn visit(&self, visitor: &mut ::tensure::nn::Visitor<'_>) {
                #(#visits)*
            }
        }
    }
}

impl Model {
    /// Whether a field's type depends on a type parameter. A bound on a recursive one would loop.
    fn needs_bound(&self, ty: &Type) -> bool {
        let generic = self
            .generics
            .type_params()
            .any(|p| mentions(ty.to_token_stream(), &p.ident.to_string()));
        generic && !self.is_recursive(ty)
    }

    /// A constant that tells whether the type is a dimension, if it could be one and is not generic.
    fn is_dim(&self, ty: &Type) -> Option<TokenStream> {
        let last = match ty {
            Type::Group(group) => return self.is_dim(&group.elem),
            Type::Path(path) => path.path.segments.last()?,
            _ => return None,
        };
        let could_be = last.arguments.is_empty()
            || ["Const", "Prod", "Sum"].iter().any(|name| last.ident == name);
        let mut names = self.generics.params.iter().map(|parameter| match parameter {
            GenericParam::Type(parameter) => &parameter.ident,
            GenericParam::Const(parameter) => &parameter.ident,
            GenericParam::Lifetime(parameter) => &parameter.lifetime.ident,
        });
        let is_generic = names.any(|name| mentions(ty.to_token_stream(), &name.to_string()));
        (could_be && !is_generic && !self.is_recursive(ty)).then(|| {
            quote!({
                #[allow(unused_imports)]
                use ::tensure::nn::field::NoDim as _;
                ::tensure::nn::field::Probe::<#ty>::IS_DIM
            })
        })
    }

    fn is_recursive(&self, ty: &Type) -> bool {
        [self.name.to_string().as_str(), "Self"]
            .iter()
            .any(|name| mentions(ty.to_token_stream(), name))
    }
}

fn mentions(tokens: TokenStream, name: &str) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}

fn options(attributes: &[Attribute], allowed: &[&str]) -> syn::Result<Options> {
    let mut options = Options::default();
    for attribute in attributes.iter().filter(|a| a.path().is_ident("module")) {
        attribute.parse_nested_meta(|meta| {
            match allowed.iter().find(|name| meta.path.is_ident(name)) {
                Some(&"skip") => options.skip = true,
                Some(&"linear") => options.linear = true,
                Some(&"stateless") => options.stateless = true,
                Some(_) => options.rename = Some(meta.value()?.parse::<LitStr>()?.value()),
                None => {
                    return Err(meta.error(format!("expected `{}` here", allowed.join("` or `"))));
                }
            }
            Ok(())
        })?;
    }
    Ok(options)
}
