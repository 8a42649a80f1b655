//! A device's counter, continued past its wraps and resets.

/// A total that only grows. It equals the device's own count until the first wrap or reset, so two
/// monitors agree on it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counter {
    last: i128,
    carried: i128,
}

impl Counter {
    /// Takes the next value of a counter of this width, and returns the total.
    pub fn advance(&mut self, raw: i128, bits: u32) -> i128 {
        if raw < self.last {
            let range = 1 << bits;
            // A wrap takes a short step from the top to the bottom. A reset comes from anywhere.
            let has_wrapped = self.last < range && range - self.last + raw < range / 4;
            // A small fall is neither a wrap nor a reset, so the total stays where it was.
            if !has_wrapped && raw > self.last / 2 {
                return self.carried + self.last;
            }
            self.carried += if has_wrapped { range } else { self.last };
        }
        self.last = raw;
        self.carried + raw
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrap_and_a_reset_each_add_only_what_was_counted() {
        let mut counter = Counter::default();
        let top = 1 << 32;
        let totals = [top - 10, 5, 1000, 3, 3, 10].map(|raw| counter.advance(raw, 32) - (top - 10));
        assert_eq!(totals, [0, 15, 1010, 1013, 1013, 1020]);
        assert_eq!(
            [1000, 999, 1001].map(|raw| counter.advance(raw, 32) - (top - 10)),
            [2010, 2010, 2011]
        );
        let mut wide = Counter::default();
        assert_eq!(
            [top - 10, 5].map(|raw| wide.advance(raw, 64)),
            [top - 10, top - 5]
        );
    }
}
