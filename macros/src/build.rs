//! `#[derive(BuildModule)]`: builds each of a struct's fields in turn.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, parse_quote};

pub fn derive(input: TokenStream) -> syn::Result<TokenStream> {
    let DeriveInput { ident, generics, data, .. } = syn::parse2(input)?;
    let Data::Struct(data) = data else {
        return Err(syn::Error::new(ident.span(), "`BuildModule` can be derived for structs only"));
    };
    // The fields' bounds pin this parameter to the struct's own device, whether that is generic or not.
    let build = quote!(::tensure::nn::BuildModule<__Device>);
    let mut extended = generics.clone();
    extended.params.push(parse_quote!(__Device: ::tensure::Device));
    let types = Vec::from_iter(data.fields.iter().map(|field| &field.ty));
    for ty in &types {
        extended.make_where_clause().predicates.push(parse_quote!(#ty: #build));
    }
    let members = data.fields.members();
    let ((parameters, _, bounds), (_, arguments, _)) =
        (extended.split_for_impl(), generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        impl #parameters #build for #ident #arguments #bounds {
            fn try_build(__dev: &__Device) -> ::tensure::Result<Self> {
                ::core::result::Result::Ok(Self { #(#members: <#types as #build>::try_build(__dev)?,)* })
            }
        }
    })
}
