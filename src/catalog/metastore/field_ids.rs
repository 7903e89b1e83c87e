//! The ids that `hive_metastore.thrift` gives to the fields of structs, and to the arguments and exceptions of methods.

/// The struct `Database`.
pub mod database {
    pub const NAME: i16 = 1;
}

/// The struct `Table`, which also describes a view.
pub mod table {
    pub const NAME: i16 = 1;
    pub const DATABASE: i16 = 2;
    pub const OWNER: i16 = 3;
    pub const STORAGE: i16 = 7;
    pub const PARTITION_KEYS: i16 = 8;
    pub const PROPERTIES: i16 = 9;
    pub const ORIGINAL_QUERY: i16 = 10;
    pub const EXPANDED_QUERY: i16 = 11;
    pub const KIND: i16 = 12;
}

/// The struct `StorageDescriptor`.
pub mod storage {
    pub const COLUMNS: i16 = 1;
    pub const LOCATION: i16 = 2;
    pub const INPUT_FORMAT: i16 = 3;
    pub const OUTPUT_FORMAT: i16 = 4;
    pub const BUCKETS: i16 = 6;
    pub const SERDE: i16 = 7;
    pub const BUCKET_COLUMNS: i16 = 8;
    pub const SORT_COLUMNS: i16 = 9;
    pub const PROPERTIES: i16 = 10;
}

/// The struct `SerDeInfo`.
pub mod serde_info {
    pub const CLASS: i16 = 2;
    pub const PROPERTIES: i16 = 3;
}

/// The struct `FieldSchema`.
pub mod column {
    pub const NAME: i16 = 1;
    pub const TYPE: i16 = 2;
}

/// The struct `Partition`.
pub mod partition {
    pub const VALUES: i16 = 1;
    pub const DATABASE: i16 = 2;
    pub const TABLE: i16 = 3;
    pub const STORAGE: i16 = 6;
    pub const PROPERTIES: i16 = 7;
}

/// The first two fields of each call or request that is about one table.
pub mod table_name {
    pub const DATABASE: i16 = 1;
    pub const TABLE: i16 = 2;
}

/// The method `set_ugi`.
pub mod set_ugi {
    pub const USER: i16 = 1;
    pub const GROUPS: i16 = 2;
}

/// The method `setMetaConf`.
pub mod set_meta_conf {
    pub const KEY: i16 = 1;
    pub const VALUE: i16 = 2;
    pub const META_EXCEPTION: i16 = 1;
}

/// The method `get_database`.
pub mod get_database {
    pub const NAME: i16 = 1;
    pub const NO_SUCH_OBJECT_EXCEPTION: i16 = 1;
}

/// The method `create_database`.
pub mod create_database {
    pub const DATABASE: i16 = 1;
    pub const ALREADY_EXISTS_EXCEPTION: i16 = 1;
}

/// The method `get_table_req`, and the struct `GetTableResult`.
pub mod get_table {
    pub const REQUEST: i16 = 1;
    pub const NO_SUCH_OBJECT_EXCEPTION: i16 = 2;
    pub const RESULT_TABLE: i16 = 1;
}

/// The method `create_table`.
pub mod create_table {
    pub const TABLE: i16 = 1;
    pub const ALREADY_EXISTS_EXCEPTION: i16 = 1;
}

/// The method `alter_table_with_cascade`.
pub mod alter_table {
    pub const NEW_TABLE: i16 = 3;
    pub const CASCADE: i16 = 4;
}

/// The method `get_partition_names`.
pub mod get_partition_names {
    pub const MAX_PARTITIONS: i16 = 3;
}

/// The method `add_partitions_req`, and the struct `AddPartitionsRequest`.
pub mod add_partitions {
    pub const REQUEST: i16 = 1;
    pub const PARTITIONS: i16 = 3;
    pub const IF_NOT_EXISTS: i16 = 4;
    pub const NEED_RESULT: i16 = 5;
}
