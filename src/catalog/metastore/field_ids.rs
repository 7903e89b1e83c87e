//! The ids that `hive_metastore.thrift` gives to the fields of structs, and to the arguments and exceptions of methods.

/// The struct `Database`.
pub(crate) mod database {
    pub(crate) const NAME: i16 = 1;
}

/// The struct `Table`, which also describes a view.
pub(crate) mod table {
    pub(crate) const NAME: i16 = 1;
    pub(crate) const DATABASE: i16 = 2;
    pub(crate) const OWNER: i16 = 3;
    pub(crate) const STORAGE: i16 = 7;
    pub(crate) const PARTITION_KEYS: i16 = 8;
    pub(crate) const PROPERTIES: i16 = 9;
    pub(crate) const ORIGINAL_QUERY: i16 = 10;
    pub(crate) const EXPANDED_QUERY: i16 = 11;
    pub(crate) const KIND: i16 = 12;
}

/// The struct `StorageDescriptor`.
pub(crate) mod storage {
    pub(crate) const COLUMNS: i16 = 1;
    pub(crate) const LOCATION: i16 = 2;
    pub(crate) const INPUT_FORMAT: i16 = 3;
    pub(crate) const OUTPUT_FORMAT: i16 = 4;
    pub(crate) const BUCKETS: i16 = 6;
    pub(crate) const SERDE: i16 = 7;
    pub(crate) const BUCKET_COLUMNS: i16 = 8;
    pub(crate) const SORT_COLUMNS: i16 = 9;
    pub(crate) const PROPERTIES: i16 = 10;
}

/// The struct `SerDeInfo`.
pub(crate) mod serde_info {
    pub(crate) const CLASS: i16 = 2;
    pub(crate) const PROPERTIES: i16 = 3;
}

/// The struct `FieldSchema`.
pub(crate) mod column {
    pub(crate) const NAME: i16 = 1;
    pub(crate) const TYPE: i16 = 2;
}

/// The struct `Partition`.
pub(crate) mod partition {
    pub(crate) const VALUES: i16 = 1;
    pub(crate) const DATABASE: i16 = 2;
    pub(crate) const TABLE: i16 = 3;
    pub(crate) const STORAGE: i16 = 6;
    pub(crate) const PROPERTIES: i16 = 7;
}

/// The first two fields of each call or request that is about one table.
pub(crate) mod table_name {
    pub(crate) const DATABASE: i16 = 1;
    pub(crate) const TABLE: i16 = 2;
}

/// The method `set_ugi`.
pub(crate) mod set_ugi {
    pub(crate) const USER: i16 = 1;
    pub(crate) const GROUPS: i16 = 2;
}

/// The method `setMetaConf`.
pub(crate) mod set_meta_conf {
    pub(crate) const KEY: i16 = 1;
    pub(crate) const VALUE: i16 = 2;
    pub(crate) const META_EXCEPTION: i16 = 1;
}

/// The method `get_database`.
pub(crate) mod get_database {
    pub(crate) const NAME: i16 = 1;
    pub(crate) const NO_SUCH_OBJECT_EXCEPTION: i16 = 1;
}

/// The method `create_database`.
pub(crate) mod create_database {
    pub(crate) const DATABASE: i16 = 1;
    pub(crate) const ALREADY_EXISTS_EXCEPTION: i16 = 1;
}

/// The method `get_table_req`, and the struct `GetTableResult`.
pub(crate) mod get_table {
    pub(crate) const REQUEST: i16 = 1;
    pub(crate) const NO_SUCH_OBJECT_EXCEPTION: i16 = 2;
    pub(crate) const RESULT_TABLE: i16 = 1;
}

/// The method `create_table`.
pub(crate) mod create_table {
    pub(crate) const TABLE: i16 = 1;
    pub(crate) const ALREADY_EXISTS_EXCEPTION: i16 = 1;
}

/// The method `alter_table_with_cascade`.
pub(crate) mod alter_table {
    pub(crate) const NEW_TABLE: i16 = 3;
    pub(crate) const CASCADE: i16 = 4;
}

/// The method `get_partition_names`.
pub(crate) mod get_partition_names {
    pub(crate) const MAX_PARTITIONS: i16 = 3;
}

/// The method `add_partitions_req`, and the struct `AddPartitionsRequest`.
pub(crate) mod add_partitions {
    pub(crate) const REQUEST: i16 = 1;
    pub(crate) const PARTITIONS: i16 = 3;
    pub(crate) const IF_NOT_EXISTS: i16 = 4;
    pub(crate) const NEED_RESULT: i16 = 5;
}
