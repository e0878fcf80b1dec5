//! Each fast method against a plain one, on seeded random cases.

mod balances;
mod bounds;
mod reference;
mod simulations;
mod traces;
