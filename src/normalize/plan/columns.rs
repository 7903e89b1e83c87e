//! Gives each of a change's columns a field that holds it: the one it has, that one widened, or a successor.

use super::declarations::new_field;
use super::defaults;
use super::grow::halt;
use super::target::{Target, Targets};
use crate::normalize::change::RowChange;
use crate::normalize::coerce::{Coercer, Digits, Fault, Usage};
use crate::normalize::context::MessageContext;
use crate::normalize::infer::evolve::Clash;
use crate::normalize::rules::ColumnRule;
use crate::normalize::source_type::{SourceType, TypeHint};
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::{InputKind, NormalizeError, Reason, Result, limits};
use crate::table::{Basis, Field, MAX_PRECISION, Record, Slot, Table, Type};

/// A column as one change has it.
#[derive(Clone, Copy)]
pub struct Member<'s, 'a> {
    pub name: &'s str,
    pub declared: &'s SourceType,
    pub node: Node<'a>,
}

pub fn too_wide() -> Box<NormalizeError> {
    Reason::Limit.because(format!(
        "the table or a record in it would have more than {} columns",
        limits::COLUMNS
    ))
}

/// Returns the member's field, unless it is dropped. `place` is that of the change's list among the table's.
pub fn fit<'a>(
    table: &mut Table,
    context: &MessageContext<'a>,
    change: &RowChange<'a, '_>,
    (member, names): (Member<'_, 'a>, &[&str]),
    place: Option<usize>,
) -> Result<Option<usize>> {
    let rules = context.rules;
    let targets = Targets {
        table,
        rules,
        declaration: place.map(|place| &table.history.declarations[place]),
    };
    let (target, rule) = targets.find(member.name, names, member.declared);
    let rule = rule
        .map(|rule| &rules.columns[rule])
        .inspect(|rule| rule.note_match());
    let record = &mut table.schema.record;
    let mut index = match target {
        Target::Dropped => return Ok(None),
        Target::Field(index) => index,
        Target::New => {
            let named = rule
                .and_then(|rule| rule.name.as_ref())
                .map(|it| Field::new(it, Type::Null, Basis::Inferred));
            record
                .fields
                .push(named.unwrap_or_else(|| new_field(record, rules, member.name)));
            record.fields.len() - 1
        }
    };
    let source_type = rule
        .and_then(|rule| rule.from.as_ref())
        .unwrap_or(member.declared);
    let fitter = Fitter {
        context,
        change,
        rule,
        source_type,
        node: member.node,
    };
    if let Some(successor) = fitter.fit_or_succeed(record, index, &table.name)? {
        record.fields.push(successor);
        index = record.fields.len() - 1;
        fitter.note_date_zone(record, index);
    }
    fitter.grow_earlier_records(record, index);
    if let Some((rule, text)) = rule.and_then(|rule| Some((rule, rule.default.as_deref()?))) {
        let first = record.first_of(index);
        let field = &mut record.fields[first];
        match defaults::encoded(field, text) {
            Some(_) => field.set_default(Some(text)),
            None if field.slot.ty == Type::Null => {}
            None => {
                return Err(halt(format!(
                    "`columns.{}.default` is no value of {}",
                    rule.column, field.slot.ty
                )));
            }
        }
    }
    if record.fields.len() > limits::COLUMNS {
        Err(too_wide())
    } else {
        Ok(Some(index))
    }
}

struct Fitter<'f, 'a> {
    context: &'f MessageContext<'a>,
    change: &'f RowChange<'a, 'f>,
    rule: Option<&'f ColumnRule>,
    source_type: &'f SourceType,
    node: Node<'a>,
}

impl Fitter<'_, '_> {
    fn fit(&self, field: &mut Field) -> Result<(), Clash> {
        self.rule
            .and_then(|rule| rule.ty.as_ref())
            .map_or(Ok(()), |ty| field.configure(ty))?;
        self.context
            .rules
            .evolver
            .fit(field, self.source_type, self.node)
    }

    /// Widens field `index` as far as it may. Returns a successor if that is not far enough.
    fn fit_or_succeed(
        &self,
        record: &mut Record,
        index: usize,
        table: &str,
    ) -> Result<Option<Field>> {
        let mut field = record.fields[index].clone();
        let is_untyped = matches!(self.source_type, SourceType::Untyped);
        let is_configured = self.rule.is_some_and(|rule| rule.ty.is_some());
        let own_type = match self.fit(&mut field) {
            Err(Clash::TooManyFields) => return Err(too_wide()),
            Ok(()) | Err(Clash::Types { .. }) if self.is_changed_number(&field) => {
                Some(self.exact_type(&field))
            }
            Ok(()) => {
                record.fields[index] = field;
                return Ok(None);
            }
            Err(Clash::Types { have, want, .. }) if is_configured && self.is_adopted(&field) => {
                return Err(halt(format!(
                    "column {0} of table {table} is {have} in the adopted schema, but the settings say {want}; set \
                     `columns.{0}.name` to land it in a new column",
                    field.name
                )));
            }
            Err(Clash::Types { .. }) if is_configured || !is_untyped => None,
            // An OData service states its types beside each value. Elsewhere such a value is one bad message.
            Err(Clash::Types { .. }) if self.change.dialect.is_schemaless => return Ok(None),
            Err(Clash::Types { want, path, .. }) => {
                let is_scalar = path.is_empty() && self.context.rules.input == InputKind::OData;
                Some(if is_scalar {
                    field.slot.ty.common_with(&want)
                } else {
                    Type::String
                })
            }
        };
        let earlier = &record.fields[index];
        let name = record
            .fields
            .iter()
            .find(|it| it.source_name() == earlier.source_name())
            .unwrap_or(earlier);
        let mut successor = new_field(record, self.context.rules, &name.name);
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
            Err(Clash::TooManyFields) => Err(too_wide()),
            // The value is rejected when it is written.
            Err(Clash::Types { .. }) => Ok(None),
        }
    }

    fn is_adopted(&self, field: &Field) -> bool {
        let adopted = self.context.rules.adopted.as_ref();
        adopted.is_some_and(|schema| schema.record.index_of(&field.name).is_some())
    }

    /// Whether the value is a number of no declared type that the field would change.
    fn is_changed_number(&self, field: &Field) -> bool {
        if !may_be_changed_number(field, self.source_type, self.node) {
            return false;
        }
        let MessageContext {
            arena, allowance, ..
        } = *self.context;
        let dialect = self.change.dialect;
        let mut coercer = Coercer {
            arena,
            allowance,
            dialect,
            zone: None,
            out: &mut Vec::new(),
            cut_times: 0,
        };
        matches!(
            coercer.write(self.node, self.source_type, &field.slot, Usage::of(field)),
            Err(Fault::Misfit(_))
        )
    }

    /// Integers stay numbers. Nothing says how many fraction digits are to come, so other numbers go on as text.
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

    /// A database makes a date a timestamp at midnight in its own zone, and views must do the same.
    fn note_date_zone(&self, record: &mut Record, index: usize) {
        let has = |test: fn(&Type) -> bool| {
            record
                .fields_of(index)
                .iter()
                .any(|&it| test(&record.fields[it].slot.ty))
        };
        let has_both =
            has(|ty| *ty == Type::Date) && has(|ty| matches!(ty, Type::Timestamp { .. }));
        let zone = self.context.rules.zone.as_ref().filter(|_| has_both);
        let name = zone.and_then(|zone| {
            jiff::fmt::temporal::DateTimePrinter::new()
                .time_zone_to_string(zone)
                .ok()
        });
        if let Some(name) = name {
            let first = record.first_of(index);
            record.fields[first].set_date_zone(&name);
        }
    }

    /// The fields of a renamed record grow in step, so that a view can take either for the column.
    fn grow_earlier_records(&self, record: &mut Record, index: usize) {
        if !matches!(
            record.fields[index].slot.ty,
            Type::Record(_) | Type::Array(_) | Type::Map(_)
        ) {
            return;
        }
        for other in record
            .fields_of(index)
            .into_iter()
            .filter(|&other| other != index)
        {
            let mut field = record.fields[other].clone();
            if self.fit(&mut field).is_ok()
                && field.slot.ty.is_written_like(&record.fields[index].slot.ty)
            {
                record.fields[other] = field;
            }
        }
    }
}

/// Whether `node` is a number of no declared type, for a field that has its type from such numbers.
pub fn may_be_changed_number(field: &Field, source_type: &SourceType, node: Node<'_>) -> bool {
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
