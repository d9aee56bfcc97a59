# SPDX-License-Identifier: MIT
# Draws time against size as SVG, on logarithmic axes. Follows samples.awk; the variable kind
# chooses the rows.

BEGIN {
	WIDTH = 760; HEIGHT = 460; LEFT = 70; RIGHT = 730; TOP = 50; BOTTOM = 380

	headings["latency"] = "Half a round trip, by message size"
	headings["allreduce"] = "Writing, float32 allreduce of 2 ranks, and reading, by size"
	if (!(kind in headings))
		fail("no plot is named '" kind "'")

	# Drawn in this order, so ours lie on top. Dashes tell the lines apart without colour.
	line_count = split("bare,mpich,openmpi,ucx,thread-safe,one-thread", names, ",")
	split("Bare loop|MPICH|Open MPI|UCX|shmbell, thread-safe|shmbell", labels, "|")
	split("#888,#cc79a7,#009e73,#d55e00,#56b4e9,#0072b2", colours, ",")
	split("1 5,2 3,9 3 2 3,8 4,4 3,none", dashes, ",")
}

function bytes_of(row,    size) {
	size = toupper(substr(row, length(kind ":") + 1))
	return size * 1024 ^ index("KMG", substr(size, length(size)))
}

function size_label(bytes) {
	return bytes >= 1048576 ? bytes / 1048576 " MiB" : \
	       bytes >= 1024 ? bytes / 1024 " KiB" : bytes " B"
}

function time_label(ns) {
	return ns >= 1e6 ? ns / 1e6 " ms" : ns >= 1e3 ? ns / 1e3 " µs" : ns " ns"
}

function x_of(bytes) {
	return LEFT + (RIGHT - LEFT) * log(bytes / sizes[1]) / log(sizes[size_count] / sizes[1])
}

function y_of(ns) {
	return BOTTOM - (BOTTOM - TOP) * log(ns / floor_ns) / log(ceiling_ns / floor_ns)
}

function text(x, y, anchor, words) {
	gsub(/&/, "\\&amp;", words)
	gsub(/</, "\\&lt;", words)
	gsub(/>/, "\\&gt;", words)
	printf "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\">%s</text>\n", x, y, anchor, words
}

function stroke(path, colour, width, dash) {
	printf "<path d=\"%s\" fill=\"none\" stroke=\"%s\" stroke-width=\"%s\"", path, colour, width
	printf " stroke-dasharray=\"%s\"/>\n", dash
}

# Fills sizes[], ascending, and points[LINE, BYTES], and finds the decades that hold them.
function gather(    r, l, i, bytes, subject, ns) {
	floor_ns = 1e9
	ceiling_ns = 1
	for (r = 1; r <= row_count; r++) {
		if (index(rows[r], kind ":") != 1)
			continue
		bytes = bytes_of(rows[r])
		for (i = ++size_count; i > 1 && sizes[i - 1] > bytes; i--)
			sizes[i] = sizes[i - 1]
		sizes[i] = bytes
		for (l = 1; l <= line_count; l++) {
			if ((subject = best_setting(rows[r], names[l], 1)) == "")
				continue
			if (!(l in drawn))
				drawn[l] = drawn_count++
			ns = points[l, bytes] = median(series[rows[r], subject])
			while (floor_ns > ns)
				floor_ns /= 10
			while (ceiling_ns <= ns)
				ceiling_ns *= 10
		}
	}
	if (sizes[1] == sizes[size_count])
		fail(FILENAME ": a plot needs the " kind " of at least two sizes")
}

function draw_axes(    i, ns) {
	for (i = 1; i <= size_count; i++) {
		stroke(sprintf("M%.1f %dV%d", x_of(sizes[i]), TOP, BOTTOM), "#ddd", 1, "none")
		text(x_of(sizes[i]), BOTTOM + 20, "middle", size_label(sizes[i]))
	}
	for (ns = floor_ns; ns <= ceiling_ns; ns *= 10) {
		stroke(sprintf("M%d %.1fH%d", LEFT, y_of(ns), RIGHT), "#ddd", 1, "none")
		text(LEFT - 8, y_of(ns) + 4, "end", time_label(ns))
	}
}

function draw_line(l,    i, x, y, path) {
	for (i = 1; i <= size_count; i++) {
		if (!((l, sizes[i]) in points))
			continue
		x = x_of(sizes[i])
		y = y_of(points[l, sizes[i]])
		path = path sprintf("%s%.1f %.1f", path == "" ? "M" : "L", x, y)
		printf "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3\" fill=\"%s\"/>\n", x, y, colours[l]
	}
	if (path == "")
		return
	y = TOP + 20 * (drawn_count - legends++)
	stroke(path sprintf("M%d %dh36", LEFT + 16, y), colours[l], 2, dashes[l])
	text(LEFT + 60, y + 4, "start", labels[l])
}

END {
	gather()
	printf "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\"", WIDTH, HEIGHT
	printf " viewBox=\"0 0 %d %d\" font-family=\"sans-serif\" font-size=\"13\"", WIDTH, HEIGHT
	print " fill=\"#222\">"
	print "<title>" headings[kind] "</title>"
	# Its own background keeps it readable on a dark page.
	printf "<rect width=\"%d\" height=\"%d\" rx=\"6\" fill=\"#fff\"/>\n", WIDTH, HEIGHT
	print "<g font-size=\"15\" font-weight=\"bold\">"
	text(LEFT, 30, "start", headings[kind] " (lower is better)")
	print "</g>"
	draw_axes()
	printf "<rect x=\"%d\" y=\"%d\" width=\"200\" height=\"%d\" fill=\"#fff\"/>\n",
	       LEFT + 8, TOP + 8, 20 * drawn_count + 4
	for (line = 1; line <= line_count; line++)
		draw_line(line)
	print "<g font-size=\"11\" fill=\"#555\">"
	text(LEFT, HEIGHT - 32, "start", about["machine"])
	text(LEFT, HEIGHT - 16, "start", "Medians of " runs " runs. " about["peers"] \
	     ", each at its best setting for the size.")
	print "</g>\n</svg>"
}
