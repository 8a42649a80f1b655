//! Puts pages together as a file.
//!
//! Polars's writer describes each column three times: in its pages' headers, after its pages and in
//! the footer. It also indexes the pages, of which a column here has one or two. Readers use only
//! the footer, and the rest is a seventh of a small file. So Polars writes each row group in
//! memory, and only the pages and the footer are kept.

use std::io::Write;

use polars_core::prelude::{ArrowSchema, PolarsError, PolarsResult};
use polars_parquet::parquet::fallible_streaming_iterator::convert;
use polars_parquet::parquet::page::CompressedPage;
use polars_parquet::parquet::statistics::ParquetStatistics;
use polars_parquet::parquet::write::{FileWriter, WriteOptions, write_metadata_sidecar};
use polars_parquet::write::{
    DynIter, DynStreamingIterator, KeyValue, SchemaDescriptor, ThriftFileMetadata, Version,
    to_parquet_schema,
};

/// What a Parquet file starts with.
const MAGIC: &[u8] = b"PAR1";

/// One column of a row group.
pub(super) struct EncodedColumn {
    pub(super) pages: Vec<CompressedPage>,
    /// For the footer. Without them it gets those of the pages' headers, if there are any.
    pub(super) statistics: Option<ParquetStatistics>,
}

pub(super) struct File<W> {
    out: W,
    /// The bytes written so far.
    length: i64,
    schema: SchemaDescriptor,
    footer: ThriftFileMetadata,
}

impl<W: Write> File<W> {
    pub(super) fn new(mut out: W, schema: &ArrowSchema) -> PolarsResult<Self> {
        let schema = to_parquet_schema(schema)?;
        let mut empty = in_memory(&schema);
        empty.end(None)?;
        let (_, footer) = empty.into_inner_and_metadata();
        out.write_all(MAGIC)?;
        Ok(Self {
            out,
            length: MAGIC.len() as i64,
            schema,
            footer,
        })
    }

    pub(super) fn schema(&self) -> &SchemaDescriptor {
        &self.schema
    }

    pub(super) fn is_empty(&self) -> bool {
        self.footer.row_groups.is_empty()
    }

    pub(super) fn add_group(
        &mut self,
        rows: usize,
        columns: Vec<EncodedColumn>,
    ) -> PolarsResult<()> {
        let mut draft = in_memory(&self.schema);
        let pages = columns.iter().map(|column| {
            let pages = column.pages.iter().map(Ok::<_, PolarsError>);
            Ok(DynStreamingIterator::new(convert(pages)))
        });
        draft.write(rows as u64, DynIter::new(pages))?;
        draft.end(None)?;
        let statistics: Vec<_> = columns.into_iter().map(|it| it.statistics).collect();
        let (bytes, mut footer) = draft.into_inner_and_metadata();

        let mut group = footer.row_groups.remove(0);
        group.file_offset = Some(self.length);
        group.ordinal = None;
        for (chunk, statistics) in group.columns.iter_mut().zip(statistics) {
            chunk.file_offset = 0;
            chunk.offset_index_offset = None;
            chunk.offset_index_length = None;
            let column = chunk.meta_data.as_mut().expect("Polars describes a column");
            let start = column
                .dictionary_page_offset
                .unwrap_or(column.data_page_offset);
            let end = start + column.total_compressed_size;
            self.out.write_all(&bytes[start as usize..end as usize])?;

            let shift = self.length - start;
            column.data_page_offset += shift;
            if let Some(offset) = &mut column.dictionary_page_offset {
                *offset += shift;
            }
            if statistics.is_some() {
                column.statistics = statistics;
            }
            self.length += column.total_compressed_size;
        }
        self.footer.num_rows += group.num_rows;
        self.footer.row_groups.push(group);
        Ok(())
    }

    /// Writes the footer, with these keys and values.
    pub(super) fn finish(mut self, pairs: Vec<KeyValue>) -> PolarsResult<()> {
        self.footer.key_value_metadata = Some(pairs);
        // A sidecar is a file that has only a footer.
        let mut sidecar = Vec::new();
        write_metadata_sidecar(&mut sidecar, &self.footer)?;
        self.out.write_all(&sidecar[MAGIC.len()..])?;
        Ok(self.out.flush()?)
    }
}

fn in_memory(schema: &SchemaDescriptor) -> FileWriter<Vec<u8>> {
    let options = WriteOptions {
        // This is about the index of pages. The columns keep their statistics.
        write_statistics: false,
        version: Version::V1,
    };
    let created_by = Some("Polars".to_owned());
    FileWriter::new(Vec::new(), schema.clone(), options, created_by)
}
