//! Embeds sentences with an exported encoder, and ranks the others by their likeness to the first.
//!
//! The encoder recipe in `docs/exporting.md` writes the two files:
//!
//! ```text
//! cargo run --release --example embed -- encoder.pt2 tokenizer.json "A cat sleeps." "A kitten naps." "Stocks fell."
//! ```

use std::error::Error;

use primfuse::{Program, View};
use tokenizers::EncodeOptions;

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, tokenizer, query, others @ ..] = &arguments[..] else {
        return Err("usage: embed MODEL.pt2 TOKENIZER.json SENTENCE [SENTENCE ...]".into());
    };
    let (program, tokenizer) = (Program::load(model)?, tokenizers::from_file(tokenizer)?);

    // Each sentence runs at its own length, so none needs padding.
    let embed = |sentence: &str| -> Result<Vec<f32>, Box<dyn Error + Send + Sync>> {
        let encodings = tokenizer.encode(sentence, &EncodeOptions::default()).wait()?;
        let ids: Vec<i64> = encodings[0].ids().iter().map(|&id| id.into()).collect();
        let (mask, shape) = (vec![1i64; ids.len()], [1, ids.len()]);
        let inputs = [("input_ids", View::new(&ids, &shape)?), ("attention_mask", View::new(&mask, &shape)?)];
        Ok(program.run_named(inputs)?.into_tensor(0)?.into_vec()?)
    };

    let query = embed(query)?;
    let mut ranked = Vec::new();
    for sentence in others {
        let cosine: f32 = embed(sentence)?.iter().zip(&query).map(|(a, b)| a * b).sum();
        ranked.push((cosine, sentence));
    }
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.iter().for_each(|(cosine, sentence)| println!("{cosine:.4} {sentence}"));
    Ok(())
}
