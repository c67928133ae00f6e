//! Made-up sentences on three topics.

use rand::Rng;

const OPENINGS: [&str; 4] = ["Tell me about", "I read a book on", "Any news of", "We discussed"];
const SUBJECTS: [[&str; 4]; COUNT] = [
    ["fresh bread", "tomato soup", "roasting vegetables", "cheese"],
    ["the cup final", "tennis", "running a marathon", "the home team"],
    ["distant galaxies", "the moon landing", "comets", "a new telescope"],
];

pub(crate) const COUNT: usize = 3;

/// A text with the given number of sentences, and the index of its topic.
pub(crate) fn text(sentences: usize, rng: &mut impl Rng) -> (String, u32) {
    let topic = rng.random_range(0..COUNT);
    let sentence = |_| {
        let opening = OPENINGS[rng.random_range(0..OPENINGS.len())];
        format!("{opening} {}. ", SUBJECTS[topic][rng.random_range(0..SUBJECTS[topic].len())])
    };
    ((0..sentences).map(sentence).collect(), topic as u32)
}
