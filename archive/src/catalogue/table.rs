//! The catalogue's file. It is kept open only briefly. A failure here costs only time, because the journals are then
//! read instead.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use redb::{Builder, DatabaseError, ReadableDatabase, ReadableTable, TableDefinition};
use verbatim_format::Home;
use verbatim_format::os::{self, Stamp};

use super::row::Row;

/// A row's stamp, encoded summary and word hashes.
pub type Stored<'a> = (Stamp, &'a [u8], Option<&'a [u8]>);

/// The rows, keyed by the journal's file name. Each release has its own table, since it may find other names in a step.
const ROWS: TableDefinition<&str, Stored> = TableDefinition::new(concat!("session-words-", env!("CARGO_PKG_VERSION")));
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Table(PathBuf);

fn open_when_free<T>(open: impl Fn(&Builder) -> Result<T, DatabaseError>) -> Result<T, DatabaseError> {
    let mut builder = Builder::new();
    let began = Instant::now();
    builder.set_check_integrity_on_open(true).set_cache_size(4 << 20);
    loop {
        match open(&builder) {
            Err(DatabaseError::DatabaseAlreadyOpen) if began.elapsed() < LOCK_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(5));
            }
            opened => return opened,
        }
    }
}

impl Table {
    pub fn of(home: &Home) -> Self {
        Self(home.root().join("catalogue.redb"))
    }

    /// Visits every row. A damaged file is removed.
    pub fn read(&self, mut visit: impl FnMut(&str, Stored)) {
        let mut read = || {
            let database = open_when_free(|builder| builder.open_read_only(&self.0))?;
            for row in database.begin_read()?.open_table(ROWS)?.iter()? {
                let (name, stored) = row?;
                visit(name.value(), stored.value());
            }
            Ok(())
        };
        if read().is_err_and(|error: redb::Error| !matches!(error, redb::Error::DatabaseAlreadyOpen)) {
            let _ = std::fs::remove_file(&self.0);
        }
    }

    pub fn write(&self, removed: &[String], added: &[(&str, Stamp, Row)]) -> Result<(), redb::Error> {
        // If this fails, either the file exists already or opening it reports the cause.
        let _ = os::create_private_file(&self.0);
        let database = open_when_free(|builder| builder.create(&self.0))?;
        let transaction = database.begin_write()?;
        {
            let mut rows = transaction.open_table(ROWS)?;
            for name in removed {
                rows.remove(name.as_str())?;
            }
            for (name, stamp, row) in added {
                rows.insert(*name, (*stamp, &row.encoded_summary[..], row.word_hashes.as_deref()))?;
            }
        }
        Ok(transaction.commit()?)
    }
}
