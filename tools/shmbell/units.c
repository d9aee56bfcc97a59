// SPDX-License-Identifier: MIT
/* Counts, sizes and times: parsed without floating point, and formatted. */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "cli.h"

#define DIGITS "0123456789"

struct unit {
	const char *name;
	uint64_t scale;
};

struct quantity {
	const char *examples;
	uint64_t (*scale)(const char *unit); /* 0 if the unit is unknown */
	struct cli_text (*format)(uint64_t value);
	bool rounds;
};

/* @base to the power that an SI prefix stands for, or 0. */
static uint64_t prefix_scale(char prefix, uint64_t base)
{
	uint64_t scale = base;

	for (const char *known = "kKmMgGtTpPeE"; *known; known += 2, scale *= base)
		if (prefix == known[0] || prefix == known[1])
			return scale;
	return 0;
}

static uint64_t count_scale(const char *unit)
{
	if (!unit[0])
		return 1;
	return unit[1] ? 0 : prefix_scale(unit[0], 1000);
}

static uint64_t size_scale(const char *unit)
{
	if (!unit[0] || !strcasecmp(unit, "B"))
		return 1;
	if (!unit[1] || !strcasecmp(unit + 1, "i") || !strcasecmp(unit + 1, "iB"))
		return prefix_scale(unit[0], 1024);
	return strcasecmp(unit + 1, "B") ? 0 : prefix_scale(unit[0], 1000);
}

static uint64_t time_scale(const char *unit)
{
	static const struct unit units[] = {
		{ "ns", 1 },
		{ "us", 1000 },
		{ "\u00b5s", 1000 }, /* the micro sign */
		{ "\u03bcs", 1000 }, /* the Greek letter */
		{ "ms", NS_PER_MS },
		{ "", NS_PER_S },
		{ "s", NS_PER_S },
		{ "sec", NS_PER_S },
		{ "m", 60 * NS_PER_S },
		{ "min", 60 * NS_PER_S },
		{ "h", 3600 * NS_PER_S },
	};

	for (size_t i = 0; i < ARRAY_SIZE(units); i++)
		if (!strcasecmp(unit, units[i].name))
			return units[i].scale;
	return 0;
}

/* 0.@digits times @scale, rounded down, by long multiplication. Ten times @scale must fit. */
static uint64_t scale_fraction(const char *digits, size_t count, uint64_t scale, bool *inexact)
{
	uint64_t carry = 0;

	*inexact = false;
	while (count--) {
		carry += (digits[count] - '0') * scale;
		*inexact |= carry % 10 != 0;
		carry /= 10;
	}
	return carry;
}

static uint64_t parse(const struct quantity *kind, const char *option, const char *text,
		      uint64_t min, uint64_t max)
{
	const char *whole = text + strspn(text, " ");
	size_t whole_digits = strspn(whole, DIGITS);
	const char *fraction = whole + whole_digits + (whole[whole_digits] == '.');
	size_t fraction_digits = strspn(fraction, DIGITS);
	const char *unit = fraction + fraction_digits + strspn(fraction + fraction_digits, " ");
	uint64_t scale = kind->scale(unit), value = 0, part;
	bool inexact, overflow = false;

	if (!*whole)
		cli_usage_error("%s '%s' is empty; write it like %s", option, text, kind->examples);
	if (*whole == '-')
		cli_usage_error("%s '%s' is negative", option, text);
	if (*unit == ',')
		cli_usage_error("%s '%s' has a comma; write a decimal point, and no separators",
				option, text);
	if (!whole_digits && !fraction_digits)
		cli_usage_error("%s '%s' is not a number; write it like %s", option, text,
				kind->examples);
	if (!scale)
		cli_usage_error("%s '%s' has the unknown unit '%s'; write it like %s", option, text,
				unit, kind->examples);

	part = scale_fraction(fraction, fraction_digits, scale, &inexact);
	if (inexact && (scale == 1 || !kind->rounds))
		cli_usage_error("%s '%s' is not a whole number", option, text);
	for (size_t i = 0; i < whole_digits; i++) {
		overflow |= __builtin_mul_overflow(value, 10, &value);
		overflow |= __builtin_add_overflow(value, whole[i] - '0', &value);
	}
	overflow |= __builtin_mul_overflow(value, scale, &value);
	overflow |= __builtin_add_overflow(value, part + inexact, &value);

	if (overflow || value > max)
		cli_usage_error("%s '%s' is too large; the most is %s", option, text,
				kind->format(max).text);
	if (value < min)
		cli_usage_error("%s '%s' is too small; the least is %s", option, text,
				kind->format(min).text);
	return value;
}

static struct cli_text format_count(uint64_t count)
{
	struct cli_text out;

	snprintf(out.text, sizeof(out.text), "%" PRIu64, count);
	return out;
}

static struct cli_text format_whole_time(uint64_t ns)
{
	return cli_format_time((double)ns);
}

uint64_t cli_parse_count(const char *option, const char *text, uint64_t min, uint64_t max)
{
	static const struct quantity count = { "8 or 10k", count_scale, format_count, false };

	return parse(&count, option, text, min, max);
}

uint64_t cli_parse_size(const char *option, const char *text, uint64_t min, uint64_t max)
{
	static const struct quantity size = { "64k, 64KiB or 1.5G", size_scale, cli_format_size,
					      true };

	return parse(&size, option, text, min, max);
}

int64_t cli_parse_time(const char *option, const char *text, int64_t min, int64_t max)
{
	static const struct quantity time = { "200ms, 1.5s or 2min", time_scale, format_whole_time,
					      true };

	return (int64_t)parse(&time, option, text, min, max);
}

/* @value in the largest of @units, which ascend, that it reaches once it is rounded. */
static struct cli_text format(double value, const struct unit *units, size_t count)
{
	struct cli_text out;
	char number[24];

	while (count > 1 && value < (double)units[count - 1].scale * 0.9995)
		count--;
	value /= (double)units[count - 1].scale;
	snprintf(number, sizeof(number), value < 100 ? "%.3g" : "%.0f", value);
	snprintf(out.text, sizeof(out.text), "%s %s", number, units[count - 1].name);
	return out;
}

struct cli_text cli_format_size(uint64_t bytes)
{
	static const struct unit units[] = {
		{ "B", 1 },
		{ "KiB", 1ULL << 10 },
		{ "MiB", 1ULL << 20 },
		{ "GiB", 1ULL << 30 },
		{ "TiB", 1ULL << 40 },
		{ "PiB", 1ULL << 50 },
		{ "EiB", 1ULL << 60 },
	};

	return format((double)bytes, units, ARRAY_SIZE(units));
}

struct cli_text cli_format_time(double ns)
{
	static const struct unit units[] = {
		{ "ns", 1 },	   { "us", 1000 },	     { "ms", NS_PER_MS },
		{ "s", NS_PER_S }, { "min", 60 * NS_PER_S }, { "h", 3600 * NS_PER_S },
	};

	return format(ns, units, ARRAY_SIZE(units));
}
