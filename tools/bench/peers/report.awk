# SPDX-License-Identifier: MIT
# Prints the comparison as Markdown. Follows samples.awk; the variable rows_file names ./rows.

function read_rows(    line, field) {
	while ((getline line <rows_file) > 0) {
		if (line ~ /^#/ || split(line, field, " ") < 4)
			continue
		order[++order_count] = field[1]
		units[field[1]] = field[2]
		targets[field[1]] = field[3]
		sub(/^[^ ]+ +[^ ]+ +[^ ]+ +/, "", line)
		titles[field[1]] = line
	}
}

# A row that is not listed has the unit of the others of its kind.
function unit_of(row,    i) {
	for (i = 1; i <= order_count; i++)
		if (index(order[i] ":", substr(row, 1, index(row ":", ":") - 1) ":") == 1)
			return units[order[i]]
	return "ns"
}

function digits(value) {
	return sprintf(value >= 99.95 ? "%.0f" : value >= 9.995 ? "%.1f" : "%.2f", value)
}

function format(value, unit) {
	if (unit == "%")
		return digits(value) "%"
	if (unit == "KiB")
		return digits(value) " KiB"
	if (unit == "messages/s")
		return digits(value / 1e6) " M/s"
	if (unit == "bytes/s")
		return digits(value / 1e9) " GB/s"
	if (value >= 999500)
		return digits(value / 1e6) " ms"
	return value >= 999.5 ? digits(value / 1e3) " µs" : digits(value) " ns"
}

function is_ours(subject) {
	return subject == "one-thread" || subject == "thread-safe"
}

# A bare loop shows what the technique can reach. It is no library, so it is not a peer.
function is_peer(subject) {
	return !is_ours(subject) && family(subject) != "bare"
}

function figure(row, subject) {
	return (row, subject) in series ? format(median(series[row, subject]), unit) : ""
}

function peer_cell(row, name,    subject) {
	subject = best_setting(row, name, sense)
	return figure(row, subject) (sub(/.*\//, "", subject) ? " (" subject ")" : "")
}

# A subject's figure and name, and if with_ratio is set, our figure over it.
function named_figure(row, subject, with_ratio,    list) {
	list = with_ratio ? ratios(row, "one-thread", subject) : ""
	return figure(row, subject) " (" subject (list == "" ? "" : sprintf(", %.2f×", median(list))) ")"
}

# The best bare loop, and the peers that have no column. A lone one's ratio is in the next cell.
function other_cell(row,    i, subject, text, others, count) {
	if ((subject = best_setting(row, "bare", sense)) != "")
		text = named_figure(row, subject, 1)
	for (i = 1; i <= subject_count[row]; i++) {
		subject = subjects[row, i]
		if (is_peer(subject) && family(subject) !~ /^(ucx|openmpi|mpich)$/)
			others[++count] = subject
	}
	for (i = 1; i <= count; i++)
		text = text (text == "" ? "" : ", ") named_figure(row, others[i], count > 1)
	return text
}

# Our figure over a peer's, for each run that has both.
function ratios(row, ours, peer,    run, list) {
	for (run = 1; run <= runs; run++)
		if ((row, ours, run) in sample && (row, peer, run) in sample)
			list = list sprintf(" %.9f", sample[row, ours, run] / sample[row, peer, run])
	return list
}

# The ratios against whichever peer and setting leaves us worst off, or "".
function hardest_ratios(row, ours,    i, list, hardest) {
	for (i = 1; i <= subject_count[row]; i++) {
		list = is_peer(subjects[row, i]) ? ratios(row, ours, subjects[row, i]) : ""
		if (list != "" && (hardest == "" || sense * median(list) > sense * median(hardest)))
			hardest = list
	}
	return hardest
}

function ratio_cell(list,    value) {
	if (list == "")
		return ""
	value = median(list)
	return sprintf("%.2f× (%.2f–%.2f)", value, lowest, highest)
}

# The row's target, and how the ratios in list stand against it.
function target_cell(row, list,    target, value, verdict) {
	if (split(targets[row], target, ",") != 2)
		return ""
	if (list != "") {
		value = sense * sprintf("%.2f", median(list))
		verdict = value > sense * target[1] ? ": missed" : \
			  value > sense * target[2] ? ": must met" : ": aim met"
	}
	return target[1] "×, " target[2] "×" verdict
}

function peer_cells(row,    list) {
	list = hardest_ratios(row, "one-thread")
	return sprintf("%s | %s | %s | %s | %s | %s | %s | %s", figure(row, "one-thread"),
		       figure(row, "thread-safe"), peer_cell(row, "ucx"), peer_cell(row, "openmpi"),
		       peer_cell(row, "mpich"), other_cell(row), ratio_cell(list),
		       target_cell(row, list))
}

# One of our two forms, beside the same form of the earlier commit's library.
function base_cells(row, form) {
	return figure(row, form) " | " figure(row, "base/" form) " | " \
	       ratio_cell(ratios(row, form, "base/" form))
}

function print_row(row,    cells) {
	unit = unit_of(row)
	sense = unit ~ /\/s$/ ? -1 : 1
	if ("base" in about)
		cells = base_cells(row, "one-thread") " | " base_cells(row, "thread-safe")
	else
		cells = peer_cells(row)
	printf "| %s | %s |\n", (row in titles) ? titles[row] : row, cells
}

function print_heading() {
	if ("base" in about) {
		printf "| Work | shmbell | At %s | Ratio | Thread-safe | At %s | Ratio |\n",
		       about["base"], about["base"]
		print "|---|--:|--:|--:|--:|--:|--:|"
	} else {
		print "| Work | shmbell | Thread-safe | UCX | Open MPI | MPICH | Other | Ratio | Must, aim |"
		print "|---|--:|--:|--:|--:|--:|--:|--:|--:|"
	}
}

function print_setup(    line) {
	printf "\n- Machine: %s.\n", about["machine"]
	printf "- shmbell %s unless a row says otherwise, against %s.\n", about["shmbell"],
	       ("base" in about) ? "commit " about["base"] : about["peers"]
	printf "- Medians of %d interleaved run%s of %s. ", runs, runs == 1 ? "" : "s", about["time"]
	print "A ratio is the median of the runs' ratios, with their range."
	if (("bell", "cache-line") in series) {
		line = median(series["bell", "cache-line"])
		printf "- Meanwhile a cache line took %s between the two cores (%s to %s).\n",
		       format(line, "ns"), format(lowest, "ns"), format(highest, "ns")
	}
}

END {
	read_rows()
	print_heading()
	for (r = 1; r <= order_count; r++)
		if (order[r] in subject_count)
			print_row(order[r])
	for (r = 1; r <= row_count; r++)
		if (!(rows[r] in titles) && rows[r] != "bell")
			print_row(rows[r])
	print_setup()
}
