//! Which cards belong together.

use berth_model::hardware::{Gpu, Link};

/// Up to this many cards, every set is tried.
const EXHAUSTIVE_UP_TO: usize = 10;

/// A count of links of each kind, one to a digit in base 65,536, so that one link of a more
/// significant kind outweighs all those of the kinds below it.
pub type Tally = u128;

fn digit(place: u32) -> Tally {
    1 << (16 * place)
}

/// The links among some cards, which sets name by index.
pub struct Topology(Vec<Vec<Link>>);

impl Topology {
    pub fn of(cards: &[&Gpu]) -> Self {
        let link = |a: &Gpu, b: &Gpu| a.links.get(&b.uuid).copied().unwrap_or(Link::System);
        Self(cards.iter().map(|a| cards.iter().map(|b| link(a, b)).collect()).collect())
    }

    fn link(&self, a: usize, b: usize) -> Link {
        self.0[a][b].max(self.0[b][a])
    }

    fn links_within(&self, set: &[usize]) -> impl Iterator<Item = Link> {
        (0..set.len()).flat_map(move |i| set[..i].iter().map(move |a| self.link(*a, set[i])))
    }

    pub fn worst_link(&self, set: &[usize]) -> Option<Link> {
        self.links_within(set).max()
    }

    /// The links within `set`. The worst count most, since they set the pace of a collective.
    pub fn distance(&self, set: &[usize]) -> Tally {
        self.links_within(set).map(|link| digit(link as u32)).sum()
    }

    /// The links from `set` to the other cards, which nobody can use once it is taken. The best
    /// count most.
    pub fn severed(&self, set: &[usize]) -> Tally {
        let others = (0..self.0.len()).filter(|card| !set.contains(card));
        let links = others.flat_map(|other| set.iter().map(move |card| self.link(*card, other)));
        links.map(|link| digit(Link::System as u32 - link as u32)).sum()
    }

    /// The sets of `count` cards that are worth comparing.
    pub fn sets(&self, count: usize) -> Vec<Vec<usize>> {
        let cards = self.0.len();
        if count == 0 || count > cards {
            return Vec::new();
        }
        // As behind NVSwitch, where one set is as good as another.
        let all: Vec<_> = (0..cards).collect();
        if self.links_within(&all).min() == self.worst_link(&all) {
            return vec![all[..count].to_vec()];
        }
        if cards > EXHAUSTIVE_UP_TO {
            return (0..cards).map(|seed| self.grow(seed, count)).collect();
        }
        let masks = (0u32..1 << cards).filter(|mask| mask.count_ones() as usize == count);
        masks.map(|mask| (0..cards).filter(|card| mask >> card & 1 == 1).collect()).collect()
    }

    /// Adds the nearest card each time. In a tree of switches and sockets, some seed gives a set
    /// whose worst link is as good as can be.
    fn grow(&self, seed: usize, count: usize) -> Vec<usize> {
        let mut set = vec![seed];
        let mut outside: Vec<(Tally, usize)> =
            (0..self.0.len()).filter(|card| *card != seed).map(|card| (0, card)).collect();
        while set.len() < count {
            for (distance, card) in &mut outside {
                *distance += digit(self.link(set[set.len() - 1], *card) as u32);
            }
            let Some(nearest) = (0..outside.len()).min_by_key(|i| outside[*i]) else { break };
            set.push(outside.swap_remove(nearest).1);
        }
        set.sort_unstable();
        set
    }
}
