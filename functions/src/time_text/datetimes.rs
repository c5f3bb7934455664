//! Dates and timestamps as text.

use super::Scanner;
use crate::calendar::{DAY, Date, HOUR, MINUTE, SECOND, day_of, local_time, time_of};
use crate::zone::Rules;

/// Reads `yyyy`, `yyyy-m` or `yyyy-m-d`. Anything may follow the day, after a space or a `T`.
pub(crate) fn parse_date(text: &str) -> Option<i32> {
    let mut text = Scanner::trimmed(text);
    let date = scan_date(&mut text)?;
    (text.is_done() || text.eat(' ') || text.eat('T')).then_some(())?;
    date.day_number().try_into().ok()
}

/// The text's own zone wins over `zone`. A time with no date is today's.
pub(crate) fn parse_timestamp(text: &str, zone: Rules) -> Option<i64> {
    let (date, time, own_zone) = scan_timestamp(text)?;
    let zone = own_zone.unwrap_or(zone);
    let today = || day_of(zone.to_local(chrono::Utc::now().timestamp_micros())).into();
    zone.to_instant(local_time(date.map_or_else(today, Date::day_number), time)?)
}

/// A zone in the text is ignored.
pub(crate) fn parse_local_time(text: &str) -> Option<i64> {
    let (date, time, _) = scan_timestamp(text)?;
    local_time(date?.day_number(), time)
}

/// `None` if the text has a zone.
pub(crate) fn parse_zoneless_time(text: &str) -> Option<i64> {
    let (date, time, None) = scan_timestamp(text)? else { return None };
    local_time(date?.day_number(), time)
}

/// The local time that a word such as `today` stands for, if the instant is `now`.
pub(crate) fn special_time(text: &str, now: i64, zone: Rules) -> Option<i64> {
    let now = zone.to_local(now);
    let today = now - time_of(now);
    let words = [
        ("epoch", 0),
        ("now", now),
        ("today", today),
        ("yesterday", today - DAY),
        ("tomorrow", today + DAY),
    ];
    words
        .into_iter()
        .find_map(|(word, time)| text.trim().eq_ignore_ascii_case(word).then_some(time))
}

fn scan_date(text: &mut Scanner) -> Option<Date> {
    let year = text.sign() * text.number(4..=7)?;
    let mut next = || match text.is_done() {
        true => Some(1),
        false => text.expect('-').and_then(|()| text.number(1..=2)),
    };
    Date::new(year as i32, next()? as i32, next()? as i32)
}

fn scan_timestamp(whole: &str) -> Option<(Option<Date>, i64, Option<Rules>)> {
    let mut text = Scanner::trimmed(whole);
    if let Some((date, time)) = scan_usual_time(&mut text) {
        return scan_after_seconds(text, Some(date), time);
    }
    let is_time =
        whole.starts_with('T') && text.eat('T') || text.0.bytes().take(3).any(|it| it == b':');
    let date = if is_time { None } else { Some(scan_date(&mut text)?) };
    if !is_time && !text.eat(' ') && !text.eat('T') {
        return text.is_done().then_some((date, 0, None));
    }
    let mut time = HOUR * text.number(1..=2).filter(|it| *it < 24)?;
    for unit in [MINUTE, SECOND] {
        if !text.is_done() {
            text.expect(':')?;
            time += unit * text.number(1..=2).filter(|it| *it < 60)?;
        }
    }
    scan_after_seconds(text, date, time)
}

/// Reads `yyyy-MM-dd HH:mm:ss`, perhaps with a `T`, or else nothing. Fixed places make it quick.
#[inline]
fn scan_usual_time(text: &mut Scanner) -> Option<(Date, i64)> {
    let (head, rest) = text.0.split_at_checked(19)?;
    let head @ [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', _, _, b':', _, _, b':', _, _] =
        head.as_bytes()
    else {
        return None;
    };
    let pair = |start: usize, limit: i32| {
        let [tens, ones] =
            [head[start], head[start + 1]].map(|it| i32::from(it.wrapping_sub(b'0')));
        Some(tens * 10 + ones).filter(|it| ones < 10 && *it < limit)
    };
    let date = Date::new(pair(0, 100)? * 100 + pair(2, 100)?, pair(5, 100)?, pair(8, 100)?)?;
    let seconds = (pair(11, 24)? * 60 + pair(14, 60)?) * 60 + pair(17, 60)?;
    text.0 = rest;
    Some((date, i64::from(seconds) * SECOND))
}

#[inline]
fn scan_after_seconds(
    mut text: Scanner,
    date: Option<Date>,
    mut time: i64,
) -> Option<(Option<Date>, i64, Option<Rules>)> {
    if text.eat('.') {
        time += text.fraction(0..=usize::MAX)?;
    }
    let zone = if text.is_done() { None } else { Some(Rules::named(Scanner::trimmed(text.0).0)?) };
    Some((date, time, zone))
}

/// Writes at least `width` digits.
pub(crate) fn write_number(out: &mut String, mut number: u64, width: usize) {
    let (mut digits, mut start) = ([b'0'; 20], 20);
    while number > 0 {
        start -= 1;
        digits[start] += (number % 10) as u8;
        number /= 10;
    }
    let start = start.min(20 - width.clamp(1, 20));
    out.extend(digits[start..].iter().map(|it| char::from(*it)));
}

/// Writes the point and the digits that are needed, if any are.
pub(crate) fn write_fraction(out: &mut String, microseconds: u64) {
    if microseconds > 0 {
        out.push('.');
        write_number(out, microseconds, 6);
        out.truncate(out.trim_end_matches('0').len());
    }
}

pub(crate) fn write_date(out: &mut String, day_number: i32) {
    let Date { year, month, day } = Date::of(day_number);
    if !(0..=9999).contains(&year) {
        out.push(if year < 0 { '-' } else { '+' });
    }
    write_number(out, year.unsigned_abs().into(), 4);
    for part in [month, day] {
        out.push('-');
        write_number(out, part as u64, 2);
    }
}

pub(crate) fn write_local_time(out: &mut String, local: i64) {
    write_date(out, day_of(local));
    out.push(' ');
    write_time(out, time_of(local));
}

/// The local time of one of the first or last instants may not fit in 64 bits.
pub(crate) fn write_instant(out: &mut String, instant: i64, zone: Rules) {
    let time = time_of(instant) + zone.offset_at(instant);
    write_date(out, day_of(instant) + day_of(time));
    out.push(' ');
    write_time(out, time_of(time));
}

/// `time` is in microseconds since midnight.
pub(crate) fn write_time(out: &mut String, time: i64) {
    write_number(out, (time / HOUR) as u64, 2);
    for part in [time / MINUTE % 60, time / SECOND % 60] {
        out.push(':');
        write_number(out, part as u64, 2);
    }
    write_fraction(out, (time % SECOND) as u64);
}
