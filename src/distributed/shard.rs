//! Giving each rank its part of every batch.

use tensure_macros::operation;
use tensure_shapes::Dim;

use super::World;
use crate::data::{Dataset, Loader, Share};
use crate::error::Result;

impl<Data: Dataset, B: Dim> Loader<Data, B> {
    /// Hands out only this rank's share of each batch. It is a collective, which checks that the
    /// ranks' loaders are alike, so call it after `shuffled`.
    ///
    /// The batch size stays that of all ranks together, so the batches and the number of steps do
    /// not depend on how many there are. Shares differ by one row at most. No row is repeated to
    /// even them out, so a short batch can leave a rank with a share of no rows.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// # tensure::distributed::World::run(|world| {
    /// let mut loader = Loader::new(Cpu::default().tensor([1i64, 2, 3, 4, 5]), 4).sharded(world);
    /// let batches = loader.epoch().map(|share| world.all_gather(&share).concat_along(Axis::<0>));
    /// assert_eq!(Vec::from_iter(batches.map(|batch| batch.to_vec())), [vec![1, 2, 3, 4], vec![5]]);
    /// # Ok::<(), tensure::Error>(()) }).unwrap();
    /// ```
    ///
    /// A share's size is known only at run time, so the batch size cannot be a `Const`:
    ///
    /// ```compile_fail,E0080
    /// # use tensure::prelude::*;
    /// # tensure::distributed::World::run(|world| {
    /// let loader = Loader::new(Cpu::default().tensor([1i64, 2, 3, 4]), Const::<4>).sharded(world);
    /// # Ok::<(), tensure::Error>(()) }).unwrap();
    /// ```
    #[operation]
    pub fn try_sharded(self, world: &World) -> Result<Self> {
        const {
            assert!(
                B::STATIC.is_none(),
                "a rank's share of a batch has no fixed size: give the batch size as a `usize` or a `dim!` name"
            );
        };
        world.agree(Ok(format!("`sharded`\n{self:?}")), [0; 2])?;
        Ok(self.with_share(Share { index: world.rank(), of: world.size() }))
    }
}
