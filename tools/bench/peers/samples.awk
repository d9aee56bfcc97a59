# SPDX-License-Identifier: MIT
# Reads what collect printed, for report.awk and plot.awk.
#
#   about[KEY]                     the set-up
#   rows[1..row_count]             in order of appearance
#   subjects[ROW, 1..subject_count[ROW]]
#   series[ROW, SUBJECT]           its figures, separated by spaces
#   sample[ROW, SUBJECT, RUN]      one figure; runs are 1..runs

function fail(text) {
	print text >"/dev/stderr"
	failed = 1
	exit 1
}

# Returns the median of a list of numbers, and leaves its extremes in lowest and highest.
function median(list,    count, values, i, j, value) {
	count = split(list, values, " ")
	for (i = 1; i <= count; i++) {
		value = values[i] + 0
		for (j = i; j > 1 && values[j - 1] > value; j--)
			values[j] = values[j - 1]
		values[j] = value
	}
	lowest = values[1]
	highest = values[count]
	return (values[int((count + 1) / 2)] + values[int(count / 2) + 1]) / 2
}

# "ucx/copy" is a setting of "ucx".
function family(subject) {
	sub(/\/.*/, "", subject)
	return subject
}

# The setting of a family with the best median, or "". sense is 1 if less is better, else -1.
function best_setting(row, name, sense,    i, subject, best) {
	best = ""
	for (i = 1; i <= subject_count[row]; i++) {
		subject = subjects[row, i]
		if (family(subject) == name && (best == "" ||
		    sense * median(series[row, subject]) < sense * median(series[row, best])))
			best = subject
	}
	return best
}

/^# [a-z]+: / {
	about[substr($2, 1, length($2) - 1)] = substr($0, length($2) + 4)
}

/^#/ || NF == 0 {
	next
}

{
	if (NF != 4 || $2 !~ /^[1-9][0-9]*$/ || $4 !~ /^[0-9]+(\.[0-9]*)?$/ || $4 + 0 == 0)
		fail(FILENAME ":" FNR ": not 'ROW RUN SUBJECT FIGURE'")
	if (!($1 in subject_count))
		rows[++row_count] = $1
	if (!(($1, $3) in series))
		subjects[$1, ++subject_count[$1]] = $3
	series[$1, $3] = series[$1, $3] " " $4
	sample[$1, $3, $2] = $4 + 0
	if ($2 + 0 > runs)
		runs = $2 + 0
}

END {
	if (failed)
		exit 1
	if (!row_count)
		fail(FILENAME ": no samples")
}
