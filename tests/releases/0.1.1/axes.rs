//! Named axes and patterns. Most results have no annotation, so their types must still be inferred.

mod support;

use support::close;
use tensure::prelude::*;
use tensure::{reduce, repeat};

dim!(Batch, Seq, Keys);
dim!(Width = 4, Heads = 2, HeadWidth = 2);

fn rows<A: Dim, B: Dim, C: Dim>(x: &Tensor<(A, B, C)>) -> Tensor<(Prod<A, B>, C)> {
    rearrange!("a b c -> (a b) c", x)
}

fn main() {
    let dev = Cpu::default();
    let x = dev.tensor_from_iter((0..12).map(|at| at as f32), (Batch(1), Seq(3), Width));
    close(&x.sum_along(x.axis(Seq)), &[12., 15., 18., 21.]);
    close(&reduce!("b t w -> b t", x, max), &[3., 7., 11.]);
    let again: Tensor<(Batch, Seq, Width)> = rearrange!("(b t) w -> b t w", rows(&x));
    assert_eq!(again.to_vec(), x.to_vec());
    close(&repeat!("w -> (w n)", dev.tensor([1f32, 2.]), n = 2), &[1., 1., 2., 2.]);

    let q = rearrange!("b t (h d) -> b h t d", &x * 0.1, h = Heads, d = HeadWidth);
    let k = rearrange!("b h t d -> b h (t) d", q, (t) = Keys);
    let scores = einsum!("bhqd,bhkd->bhqk", q, k) / 2f64.sqrt();
    let by_hand = einsum!("bhqk,bhkd->bhqd", scores.softmax(scores.axis(Keys)), k);
    let mixed = q.scaled_dot_product_attention(&q, &q, Attention::new().axes(Heads, Seq));
    close(&mixed, &by_hand.to_vec());

    let merged = rearrange!("b h t d -> b t (h d)", mixed, (h d) = Width);
    let block = <(LayerNormOf<Width>, LinearOf<Width, Width>, Gelu)>::build(&dev);
    assert_eq!((&x + block.forward(&merged)).shape(), (Batch(1), Seq(3), Width));
}
