//! Writes a tiny llama in GGUF, version 3. Its weights are all zero, since no kernel reads them.

const EMBEDDING: u32 = 256;
const FEED_FORWARD: u32 = 768;
const HEADS: u32 = 4;
const KEY_VALUE_HEADS: u32 = 2;
const BLOCKS: u32 = 4;
const VOCABULARY: u32 = 1024;

/// The alignment of the data section, and of each tensor in it.
const ALIGNMENT: usize = 32;

enum Value {
    Integer(u32),
    Float(f32),
    Text(&'static str),
}

const METADATA: [(&str, Value); 10] = [
    ("general.architecture", Value::Text("llama")),
    ("tokenizer.ggml.model", Value::Text("none")),
    ("llama.vocab_size", Value::Integer(VOCABULARY)),
    ("llama.context_length", Value::Integer(512)),
    ("llama.block_count", Value::Integer(BLOCKS)),
    ("llama.embedding_length", Value::Integer(EMBEDDING)),
    ("llama.feed_forward_length", Value::Integer(FEED_FORWARD)),
    ("llama.attention.head_count", Value::Integer(HEADS)),
    (
        "llama.attention.head_count_kv",
        Value::Integer(KEY_VALUE_HEADS),
    ),
    ("llama.attention.layer_norm_rms_epsilon", Value::Float(1e-6)),
];

/// The types of tensors, by ggml's numbers. Each brings kernels of its own.
#[derive(Clone, Copy)]
enum Format {
    F32 = 0,
    F16 = 1,
    Q8_0 = 8,
}

struct Tensor {
    name: String,
    format: Format,
    /// The length of a row comes first.
    shape: Vec<u32>,
}

impl Tensor {
    fn new(name: &str, format: Format, shape: &[u32]) -> Self {
        Self {
            name: format!("{name}.weight"),
            format,
            shape: shape.to_vec(),
        }
    }

    fn bytes(&self) -> usize {
        let weights = self.shape.iter().product::<u32>() as usize;
        match self.format {
            Format::F32 => weights * 4,
            Format::F16 => weights * 2,
            // A block of 32 weights has a scale of two bytes.
            Format::Q8_0 => weights / 32 * 34,
        }
    }
}

fn tensors() -> Vec<Tensor> {
    let key_value_width = EMBEDDING / HEADS * KEY_VALUE_HEADS;
    let mut tensors = vec![Tensor::new(
        "token_embd",
        Format::F16,
        &[EMBEDDING, VOCABULARY],
    )];
    for block in 0..BLOCKS {
        let tensor = |part, format, shape: &[u32]| {
            Tensor::new(&format!("blk.{block}.{part}"), format, shape)
        };
        tensors.extend([
            tensor("attn_norm", Format::F32, &[EMBEDDING]),
            tensor("attn_q", Format::F16, &[EMBEDDING, EMBEDDING]),
            tensor("attn_k", Format::F16, &[EMBEDDING, key_value_width]),
            tensor("attn_v", Format::F16, &[EMBEDDING, key_value_width]),
            tensor("attn_output", Format::F16, &[EMBEDDING, EMBEDDING]),
            tensor("ffn_norm", Format::F32, &[EMBEDDING]),
            tensor("ffn_gate", Format::Q8_0, &[EMBEDDING, FEED_FORWARD]),
            tensor("ffn_up", Format::Q8_0, &[EMBEDDING, FEED_FORWARD]),
            tensor("ffn_down", Format::Q8_0, &[FEED_FORWARD, EMBEDDING]),
        ]);
    }
    tensors.push(Tensor::new("output_norm", Format::F32, &[EMBEDDING]));
    tensors.push(Tensor::new("output", Format::F16, &[EMBEDDING, VOCABULARY]));
    tensors
}

/// The contents of the model's file.
pub(super) fn model() -> Vec<u8> {
    let tensors = tensors();
    let mut file = b"GGUF".to_vec();
    file.extend(3_u32.to_le_bytes());
    put_size(&mut file, tensors.len());
    put_size(&mut file, METADATA.len());
    for (key, value) in &METADATA {
        put_text(&mut file, key);
        put_value(&mut file, value);
    }

    let mut data_bytes = 0;
    for tensor in &tensors {
        put_text(&mut file, &tensor.name);
        file.extend((tensor.shape.len() as u32).to_le_bytes());
        for &length in &tensor.shape {
            file.extend(u64::from(length).to_le_bytes());
        }
        file.extend((tensor.format as u32).to_le_bytes());
        put_size(&mut file, data_bytes);
        data_bytes += tensor.bytes().next_multiple_of(ALIGNMENT);
    }
    file.resize(file.len().next_multiple_of(ALIGNMENT) + data_bytes, 0);
    file
}

fn put_value(file: &mut Vec<u8>, value: &Value) {
    const UINT32: u32 = 4;
    const FLOAT32: u32 = 6;
    const STRING: u32 = 8;
    match value {
        Value::Integer(number) => {
            file.extend(UINT32.to_le_bytes());
            file.extend(number.to_le_bytes());
        }
        Value::Float(number) => {
            file.extend(FLOAT32.to_le_bytes());
            file.extend(number.to_le_bytes());
        }
        Value::Text(text) => {
            file.extend(STRING.to_le_bytes());
            put_text(file, text);
        }
    }
}

fn put_text(file: &mut Vec<u8>, text: &str) {
    put_size(file, text.len());
    file.extend(text.as_bytes());
}

fn put_size(file: &mut Vec<u8>, size: usize) {
    file.extend((size as u64).to_le_bytes());
}
