# SPDX-License-Identifier: MIT
# Prints the rows link/ROW and loopback/ROW as Markdown. Follows ../peers/samples.awk.

# A subject that has a sample in fewer than half of the runs moved nothing in the others.
function amount(row, subject,    bytes, unused) {
	if (!((row, subject) in series) || 2 * split(series[row, subject], unused, " ") < runs)
		return "0"
	bytes = median(series[row, subject])
	if (bytes >= 1048576)
		return sprintf("%.2f MiB", bytes / 1048576)
	return bytes >= 1024 ? sprintf("%.1f KiB", bytes / 1024) : sprintf("%.0f B", bytes)
}

END {
	print "\n| Each step of | By | On the first machine's link, both ways | On its loopback |"
	print "|---|---|--:|--:|"
	for (r = 1; r <= row_count; r++) {
		if (!(("link/" rows[r]) in subject_count))
			continue
		for (s = 1; s <= subject_count[rows[r]]; s++) {
			name = subjects[rows[r], s]
			if (name != "thread-safe")
				printf "| %s | %s | %s | %s |\n", rows[r],
				       name == "one-thread" ? "shmbell" : name,
				       amount("link/" rows[r], name), amount("loopback/" rows[r], name)
		}
	}
}
