//! `#[derive(Module)]`: visits a struct's fields under their names.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Data, DeriveInput, Field, Member, spanned::Spanned};

pub fn derive(input: TokenStream) -> syn::Result<TokenStream> {
    let DeriveInput { ident, generics, data, .. } = syn::parse2(input)?;
    let Data::Struct(data) = data else {
        return Err(syn::Error::new(ident.span(), "`Module` can be derived for structs only"));
    };
    let mut visits = Vec::new();
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        if is_skipped(field)? {
            continue;
        }
        let name = match &member {
            Member::Named(name) => name.to_string().trim_start_matches("r#").to_owned(),
            Member::Unnamed(position) => position.index.to_string(),
        };
        let ty = &field.ty;
        let child = quote!(visitor.child);
        visits.push(quote_spanned!(ty.span()=> #child::<#ty>(#name, &self.#member);));
    }
    let (parameters, arguments, bounds) = generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::tensure::nn::Module for #ident #arguments #bounds {
            fn visit(&self, visitor: &mut ::tensure::nn::Visitor<'_>) {
                #(#visits)*
            }
        }
    })
}

/// Whether the field is marked `#[module(skip)]`.
fn is_skipped(field: &Field) -> syn::Result<bool> {
    let mut skipped = false;
    for attribute in field.attrs.iter().filter(|a| a.path().is_ident("module")) {
        attribute.parse_nested_meta(|meta| {
            skipped = meta.path.is_ident("skip");
            if skipped { Ok(()) } else { Err(meta.error("expected `#[module(skip)]`")) }
        })?;
    }
    Ok(skipped)
}
