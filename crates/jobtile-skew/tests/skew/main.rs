//! Each fast method against a plain one, on seeded random cases.

mod balances;
mod bounded;
mod bounds;
mod diagnoses;
mod hangs;
mod made_up;
mod reference;
mod simulations;
mod traces;
