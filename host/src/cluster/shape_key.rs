//! A shape as the key of a map that tells shapes apart by only some of what they are.

use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::rc::Rc;

use super::Shape;

/// What of a shape counts.
pub trait Projection {
    fn fields(shape: &Shape) -> impl Hash + Eq;
}

/// It stands for every shape that is alike by `L`.
pub struct ShapeKey<L>(Rc<Shape>, PhantomData<L>);

impl<L> ShapeKey<L> {
    #[inline]
    pub fn of(shape: &Rc<Shape>) -> Self {
        Self(Rc::clone(shape), PhantomData)
    }

    #[inline]
    pub fn shape(&self) -> &Rc<Shape> {
        &self.0
    }
}

impl<L> Clone for ShapeKey<L> {
    fn clone(&self) -> Self {
        Self::of(&self.0)
    }
}

impl<L: Projection> PartialEq for ShapeKey<L> {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0) || L::fields(&self.0) == L::fields(&other.0)
    }
}

impl<L: Projection> Eq for ShapeKey<L> {}

impl<L: Projection> Hash for ShapeKey<L> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        L::fields(&self.0).hash(state);
    }
}
