# SPDX-License-Identifier: MIT
# Prints what collect measured as Markdown. Follows ../peers/samples.awk.

function is_rate(row) {
	return row == "stream" || row == "frames"
}

function figure(row, subject,    ns) {
	ns = median(series[row, subject])
	if (is_rate(row))
		return sprintf("%.0f MiB/s", 1e9 / ns)
	return sprintf(ns < 99950 ? "%.1f µs" : "%.0f µs", ns / 1e3)
}

function print_row(row, title,    peer, run, ratio, list) {
	peer = best_setting(row, "tcp", 1)
	for (run = 1; run <= runs; run++) {
		if (!((row, "shmbell", run) in sample && (row, peer, run) in sample))
			fail(FILENAME ": run " run " lacks the row " row)
		ratio = sample[row, "shmbell", run] / sample[row, peer, run]
		list = list sprintf(" %.9f", is_rate(row) ? 1 / ratio : ratio)
	}
	printf "| %s | %s | %s | %s | ", title, figure(row, "shmbell"), figure(row, "tcp"),
	       figure(row, "tcp/polling")
	ratio = median(list)
	printf "%.3g× (%.3g–%.3g) |\n", ratio, lowest, highest
}

END {
	print "| Work, emulated | shmbell | TCP | TCP, polling | Ratio to the better |"
	print "|---|--:|--:|--:|--:|"
	print_row("round-trip", "8 B round trip")
	print_row("stream", "Stream of 1 MiB messages")
	print_row("frames", "1 MiB frames, written and read in full; ours are loans")
	print_row("sparse", "8 B round trip after 5 ms of silence")
	printf "\n- QEMU %s without KVM, on %s.\n", about["qemu"], about["machine"]
	printf "- Medians of %d interleaved run%s of %s. ", runs, runs == 1 ? "" : "s", about["time"]
	print "A ratio is the median of the runs' ratios, with their range."
}
