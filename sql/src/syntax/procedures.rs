//! Iceberg's `CALL`, as other spellings of `RESTORE`, `VACUUM` and `OPTIMIZE`.

use datafusion::common::Result;

use super::parser::Parser;
use super::upkeep::{Optimize, Retention, Upkeep, UpkeepAction};
use super::{Travel, parse_text};

/// Each procedure, and its parameters in their order.
const PROCEDURES: [(&str, &[&str]); 4] = [
    ("expire_snapshots", &["table", "older_than", "retain_last"]),
    ("rewrite_data_files", &["table", "strategy", "sort_order", "options", "where"]),
    ("rollback_to_snapshot", &["table", "snapshot_id"]),
    ("rollback_to_timestamp", &["table", "timestamp"]),
];

/// What the arguments have said.
#[derive(Default)]
struct Given {
    travel: Option<Travel>,
    keeps: Option<Retention>,
    optimize: Optimize,
    sorts: bool,
}

impl Parser<'_> {
    pub(super) fn procedure(&mut self) -> Result<Upkeep> {
        let (at, parts) = (self.at(), self.qualified_name()?);
        let known = match &parts[..] {
            [catalog @ .., system, name]
                if catalog.len() <= 1 && system.eq_ignore_ascii_case("system") =>
            {
                PROCEDURES.iter().find(|it| it.0.eq_ignore_ascii_case(name)).map(|it| (catalog, it))
            }
            _ => None,
        };
        let Some((catalog, &(name, parameters))) = known else {
            return Err(at.error(format!("the procedure {} is not supported", parts.join("."))));
        };
        let (mut table, mut given, mut seen) = (None, Given::default(), Vec::new());
        self.expect("(")?;
        self.list_until(")", |it| {
            let (at, mut parameter) =
                (it.at(), parameters.get(seen.len()).map(|it| it.to_string()));
            if it.sees_at(1, "=>") {
                parameter = Some(it.name()?.to_lowercase());
                it.next += 1;
            }
            let parameter = parameter.unwrap_or_else(|| format!("number {}", seen.len() + 1));
            if seen.contains(&parameter) {
                return Err(at.error(format!("the argument {parameter} is given twice")));
            } else if !parameters.contains(&&*parameter) {
                return Err(
                    at.error(format!("the argument {parameter} of {name} is not supported"))
                );
            } else if parameter == "table" {
                table = Some(it.table_in(catalog)?);
            } else {
                it.procedure_argument(&parameter, &mut given)?;
            }
            seen.push(parameter);
            Ok(())
        })?;
        let missing = |what: &str| at.error(format!("{name} needs the argument {what}"));
        let Given { travel, keeps, optimize, sorts } = given;
        let action = match name {
            "expire_snapshots" => UpkeepAction::Vacuum {
                keeps: keeps.unwrap_or(Retention::Default),
                is_dry_run: false,
            },
            "rewrite_data_files"
                if sorts && optimize.sort_by.is_empty() && optimize.zorder_by.is_empty() =>
            {
                return Err(missing("sort_order, since its strategy is sort"));
            }
            "rewrite_data_files" => UpkeepAction::Optimize(optimize),
            _ => UpkeepAction::Restore(travel.ok_or_else(|| missing(parameters[1]))?),
        };
        Ok(Upkeep { table: table.ok_or_else(|| missing("table"))?, action })
    }

    fn procedure_argument(&mut self, parameter: &str, given: &mut Given) -> Result<()> {
        let at = self.at();
        let refuse = |what: &str| Err(at.error(format!("{what} is not supported")));
        match parameter {
            "snapshot_id" => {
                let is_long = self.peek().text.ends_with(['l', 'L']);
                let long = self.peek().text.trim_end_matches(['l', 'L']).parse().ok();
                given.travel = Some(Travel::Version(match long.filter(|_| is_long) {
                    Some(id) => {
                        self.next += 1;
                        id
                    }
                    None => self.number_or_parameter()?,
                }));
            }
            "timestamp" => given.travel = Some(Travel::Timestamp(self.expression()?)),
            "older_than" => given.keeps = Some(Retention::Since(self.expression()?)),
            "retain_last" if self.number_or_parameter::<u32>()? == 1 => {}
            "retain_last" => return refuse("a retain_last other than 1"),
            "strategy" => match self.string()?.to_lowercase().as_str() {
                "binpack" => {}
                "sort" => given.sorts = true,
                other => return refuse(&format!("the strategy {other}")),
            },
            "sort_order" => {
                let text = self.string()?;
                parse_text(&text, |it| it.rewrite_order(&mut given.optimize))
                    .map_err(|error| at.blame(error))?;
            }
            "options" => {
                self.expect("map (")?;
                let option = |it: &mut Self| {
                    let key = it.string()?;
                    it.expect(",")?;
                    Ok((key, it.string()?))
                };
                for (key, value) in self.list_until(")", option)? {
                    match (&*key, value.parse()) {
                        ("target-file-size-bytes", Ok(size)) => {
                            given.optimize.target_file_size = Some(size);
                        }
                        _ => return refuse(&format!("the option {key}={value}")),
                    }
                }
            }
            _ => given.optimize.filter = Some(self.string()?),
        }
        Ok(())
    }

    /// Such as `zorder(a, b)` or `a DESC, b`.
    fn rewrite_order(&mut self, optimize: &mut Optimize) -> Result<()> {
        if self.take("zorder (") {
            optimize.zorder_by = self.list_until(")", Self::name)?;
            return Ok(());
        }
        optimize.sort_by = self.list(|it| {
            let name = it.name()?;
            // NULL is the smallest value here.
            let (suffix, nulls) = match it.take("asc") || !it.take("desc") {
                true => ("", "nulls first"),
                false => (" desc", "nulls last"),
            };
            it.take(nulls);
            Ok(name + suffix)
        })?;
        Ok(())
    }
}
