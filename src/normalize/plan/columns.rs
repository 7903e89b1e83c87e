//! Gives each column of a change a field that holds it: the field that it has, that field widened, or a successor.

use jiff::fmt::temporal::DateTimePrinter;

use super::column_lists::defaults;
use super::target::{ColumnTarget, TargetFinder};
use crate::normalize::Rules;
use crate::normalize::change::RowChange;
use crate::normalize::coerce::{CoerceError, Coercer, Digits, FieldUsage};
use crate::normalize::context::MessageContext;
use crate::normalize::infer::evolve::{TypeConflict, set_configured_type};
use crate::normalize::rules::ColumnRule;
use crate::normalize::source_type::{SourceType, TypeHint};
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::{InputKind, NormalizeError, Reason, Result, limits};
use crate::table::names::is_meta_name;
use crate::table::{Basis, Field, MAX_PRECISION, Record, Slot, Table, Type, widen};

/// One column as a change has it: its name, its declared type and its value.
#[derive(Clone, Copy)]
pub(crate) struct SourceColumn<'s, 'a> {
    pub name: &'s str,
    /// The names of all the columns of the same row.
    pub row_names: &'s [&'s str],
    pub declared: &'s SourceType,
    pub node: Node<'a>,
}

pub(crate) fn too_many_columns() -> Box<NormalizeError> {
    Reason::Limit.because(format!(
        "the table or a record in it would have more than {} columns",
        limits::COLUMNS
    ))
}

/// Makes `table` hold `column`, and returns the index of its field, or `None` if a rule drops it. `list_index` is the
/// index of the change's list of columns in the table's history.
pub(crate) fn fit<'a>(
    table: &mut Table,
    context: &MessageContext<'a>,
    change: &RowChange<'a, '_>,
    column: SourceColumn<'_, 'a>,
    list_index: Option<usize>,
) -> Result<Option<usize>> {
    let rules = context.rules;
    let finder = TargetFinder::new(table, rules, list_index);
    let (target, rule) = finder.find(column.name, column.row_names, column.declared);
    let rule = rule.map(|rule| &rules.columns[rule]);
    if let Some(rule) = rule {
        rule.note_match();
    }
    let record = &mut table.schema.record;
    let mut index = match target {
        ColumnTarget::Dropped => return Ok(None),
        ColumnTarget::Field(index) => index,
        ColumnTarget::New => {
            let field = match rule.and_then(|rule| rule.name.as_ref()) {
                Some(name) => Field::new(name, Type::Null, Basis::Inferred),
                None => new_field(record, rules, column.name),
            };
            record.push(field)
        }
    };
    let source_type = rule
        .and_then(|rule| rule.from.as_ref())
        .unwrap_or(column.declared);
    let fitter = FieldFitter {
        context,
        change,
        rule,
        source_type,
        node: column.node,
    };
    if let Some(successor) = fitter.widen_or_make_successor(record, index, &table.name)? {
        index = record.push(successor);
        fitter.record_date_zone(record, index);
    }
    fitter.grow_earlier_records(record, index);
    if let Some(rule) = rule {
        let first = record.first_of(index);
        set_configured_default(&mut record.fields[first], rule)?;
    }
    if record.fields.len() > limits::COLUMNS {
        return Err(too_many_columns());
    }
    Ok(Some(index))
}

/// A field with no type yet, under an unused name, for what the source calls `source`.
pub(crate) fn new_field(record: &Record, rules: &Rules, source: &str) -> Field {
    let name = record.free_name(source, |name| is_meta_name(name) || rules.gives_name(name));
    Field::new(name, Type::Null, Basis::Inferred).known_as(source)
}

/// Records the setting `default` on a column's first field. A field that has no type yet gets it later.
fn set_configured_default(field: &mut Field, rule: &ColumnRule) -> Result<()> {
    let Some(text) = rule.default.as_deref() else {
        return Ok(());
    };
    if defaults::encoded(field, text).is_some() {
        field.set_default(Some(text));
    } else if field.slot.ty != Type::Null {
        return Err(NormalizeError::incompatible(format!(
            "`columns.{}.default` is no value of {}",
            rule.column, field.slot.ty
        )));
    }
    Ok(())
}

/// Fits fields to one column of a change, under that column's settings.
struct FieldFitter<'f, 'a> {
    context: &'f MessageContext<'a>,
    change: &'f RowChange<'a, 'f>,
    rule: Option<&'f ColumnRule>,
    source_type: &'f SourceType,
    node: Node<'a>,
}

impl FieldFitter<'_, '_> {
    fn fit(&self, field: &mut Field) -> Result<(), TypeConflict> {
        if let Some(ty) = self.rule.and_then(|rule| rule.ty.as_ref()) {
            set_configured_type(field, ty)?;
        }
        self.context
            .rules
            .evolver
            .fit(field, self.source_type, self.node)
    }

    /// Widens field `index` as far as it may. If that is not far enough, this returns a successor for the caller to
    /// add.
    ///
    /// It returns none for a value that is simply bad, which is rejected when it is written.
    fn widen_or_make_successor(
        &self,
        record: &mut Record,
        index: usize,
        table: &str,
    ) -> Result<Option<Field>> {
        let mut field = record.fields[index].clone();
        let is_untyped = matches!(self.source_type, SourceType::Untyped);
        let is_configured = self.rule.is_some_and(|rule| rule.ty.is_some());
        let own_type = match self.fit(&mut field) {
            Err(TypeConflict::TooManyFields) => return Err(too_many_columns()),
            Ok(()) | Err(TypeConflict::Types { .. }) if self.would_change_number(&field) => {
                Some(self.exact_type(&field))
            }
            Ok(()) => {
                record.fields[index] = field;
                return Ok(None);
            }
            Err(TypeConflict::Types { have, want, .. })
                if is_configured && self.is_adopted(&field) =>
            {
                return Err(NormalizeError::incompatible(format!(
                    "column {0} of table {table} is {have} in the adopted schema, but the settings say {want}; set \
                     `columns.{0}.name` to land it in a new column",
                    field.name
                )));
            }
            Err(TypeConflict::Types { .. }) if is_configured || !is_untyped => None,
            // From here on the type was stated beside the value. In a schemaless document that says nothing of the
            // column, so it is one bad message. Elsewhere, as in OData, the column's type has changed.
            Err(TypeConflict::Types { .. }) if self.change.dialect.is_schemaless => {
                return Ok(None);
            }
            Err(TypeConflict::Types { want, path, .. }) => {
                let is_scalar = path.is_empty() && self.context.rules.input == InputKind::OData;
                Some(if is_scalar {
                    widen::common_type(&field.slot.ty, &want)
                } else {
                    Type::String
                })
            }
        };
        self.successor(record, index, own_type)
    }

    /// A successor for field `index`. It starts from `own_type` if that is given, and otherwise takes the source's type.
    fn successor(
        &self,
        record: &Record,
        index: usize,
        own_type: Option<Type>,
    ) -> Result<Option<Field>> {
        let earlier = &record.fields[index];
        // It is named after the oldest field of its name, so that `price` is followed by `price_2` and then `price_3`.
        let oldest = record
            .fields
            .iter()
            .find(|it| it.source_name() == earlier.source_name())
            .unwrap_or(earlier);
        let mut successor = new_field(record, self.context.rules, &oldest.name);
        successor.attributes.clear();
        successor = successor.succeeding(earlier, earlier.source_name());
        // Without a schema all values go to the newest field, so it must hold those of the earlier one too.
        if let Some(ty) = own_type {
            successor.basis = if ty == Type::String {
                Basis::Declared
            } else {
                Basis::Exact
            };
            successor.slot = Slot::nullable(ty);
        }
        match self.fit(&mut successor) {
            Ok(()) => Ok(Some(successor)),
            Err(TypeConflict::TooManyFields) => Err(too_many_columns()),
            // The value is rejected when it is written.
            Err(TypeConflict::Types { .. }) => Ok(None),
        }
    }

    fn is_adopted(&self, field: &Field) -> bool {
        let adopted = self.context.rules.adopted.as_ref();
        adopted.is_some_and(|schema| schema.record.index_of(&field.name).is_some())
    }

    /// Whether the value is a number of no declared type that the field would change.
    fn would_change_number(&self, field: &Field) -> bool {
        if !is_untyped_number_for(field, self.source_type, self.node) {
            return false;
        }
        let mut scratch = Vec::new();
        let mut coercer = Coercer::new(self.context, self.change.dialect, &mut scratch);
        matches!(
            coercer.write(
                self.node,
                self.source_type,
                &field.slot,
                FieldUsage::of(field)
            ),
            Err(CoerceError::DoesNotFit(_))
        )
    }

    /// The type of the successor for a number that `field` would change. An integer goes on as the largest decimal. Any
    /// other number goes on as text, because nothing says how many fraction digits are to come.
    fn exact_type(&self, field: &Field) -> Type {
        let (TokenValue::Number(digits) | TokenValue::Text(digits)) = self.node.value() else {
            return Type::String;
        };
        let digits = digits.strip_prefix('-').unwrap_or(digits);
        let is_integer = digits.len() <= MAX_PRECISION.into()
            && digits.bytes().all(|byte| byte.is_ascii_digit());
        if is_integer && field.slot.ty == Type::Long {
            Type::decimal(MAX_PRECISION, 0)
        } else {
            Type::String
        }
    }

    /// Records the source's zone on a column that has had both dates and timestamps. A database turns a date into
    /// midnight in its own zone, and views must do the same.
    fn record_date_zone(&self, record: &mut Record, index: usize) {
        let has = |test: fn(&Type) -> bool| {
            record
                .fields_of(index)
                .iter()
                .any(|&it| test(&record.fields[it].slot.ty))
        };
        let has_both =
            has(|ty| *ty == Type::Date) && has(|ty| matches!(ty, Type::Timestamp { .. }));
        if has_both
            && let Some(zone) = &self.context.rules.zone
            && let Ok(name) = DateTimePrinter::new().time_zone_to_string(zone)
        {
            let first = record.first_of(index);
            record.fields[first].set_date_zone(&name);
        }
    }

    /// Grows the other fields of a nested column in step with field `index`, so that after a rename a view can take
    /// either.
    fn grow_earlier_records(&self, record: &mut Record, index: usize) {
        if !record.fields[index].slot.ty.is_nested() {
            return;
        }
        for other in record
            .fields_of(index)
            .into_iter()
            .filter(|&other| other != index)
        {
            let mut field = record.fields[other].clone();
            if self.fit(&mut field).is_ok()
                && widen::is_written_like(&field.slot.ty, &record.fields[index].slot.ty)
            {
                record.fields[other] = field;
            }
        }
    }
}

/// Whether `node` is a number of no declared type, and `field` got its type from such numbers. Only then does a number
/// that the field would change get a successor.
pub(crate) fn is_untyped_number_for(
    field: &Field,
    source_type: &SourceType,
    node: Node<'_>,
) -> bool {
    let is_number = match (node.value(), node.token().hint) {
        (
            TokenValue::Number(digits) | TokenValue::Text(digits),
            TypeHint::Decimal | TypeHint::Double,
        ) => Digits::parse(digits).is_some(),
        (TokenValue::Number(digits), TypeHint::None) => Digits::parse(digits).is_some(),
        (TokenValue::Int(_) | TokenValue::Float(_) | TokenValue::Double(_), TypeHint::None) => true,
        _ => false,
    };
    is_number
        && matches!(source_type, SourceType::Untyped)
        && matches!(field.basis, Basis::Inferred | Basis::Exact)
        && matches!(
            field.slot.ty,
            Type::Long | Type::Double | Type::Decimal { .. }
        )
}
