package main

import (
	"math"
	"strconv"
	"strings"
)

// cell finds a value among the figures. It is NaN if one is missing.
type cell func(figures) float64

func figure(key string) cell {
	return func(f figures) float64 {
		if n, found := f[key]; found {
			return float64(n)
		}
		return math.NaN()
	}
}

func fixed(value float64) cell { return func(figures) float64 { return value } }

func (c cell) over(other cell) cell { return func(f figures) float64 { return c(f) / other(f) } }

// unit writes a value.
type unit func(float64) string

func count(v float64) string   { return grouped(v) }
func times(v float64) string   { return significant(v) + "×" }
func percent(v float64) string { return significant(v) + "%" }

func seconds(v float64) string {
	switch {
	case math.IsInf(v, 1):
		return "stalls"
	case v >= 2*3600:
		return significant(v/3600) + " h"
	case v > 0 && v < 0.1:
		return significant(v*1000) + " ms"
	default:
		return significant(v) + " s"
	}
}

func nanoseconds(v float64) string { return seconds(v / 1e9) }

func size(v float64) string {
	if v >= 1e5 {
		return significant(v/1e6) + " MB"
	}
	return grouped(v) + " B"
}

// significant keeps three digits, or all those before the point.
func significant(v float64) string {
	if math.Abs(v) >= 100 {
		return grouped(v)
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64) // It was just formatted.
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func grouped(v float64) string {
	digits := strconv.FormatFloat(v, 'f', 0, 64)
	for i := len(digits) - 3; i > strings.Count(digits, "-"); i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
