package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"time"
)

// result is the latest outcome of one measurement.
type result struct {
	Date    string  `json:"date"`
	Machine string  `json:"machine"`
	Took    string  `json:"took"`
	Figures figures `json:"figures"`
}

// number is stored as text, because JSON has no infinity for work that never ended.
type number float64

func (n number) MarshalText() ([]byte, error) { //nolint:unparam // It is an encoding.TextMarshaler.
	return strconv.AppendFloat(nil, float64(n), 'f', -1, 64), nil
}

// UnmarshalText also reads a duration, as seconds.
func (n *number) UnmarshalText(text []byte) error {
	if d, err := time.ParseDuration(string(text)); err == nil {
		*n = number(d.Seconds())
		return nil
	}
	value, err := strconv.ParseFloat(string(text), 64)
	*n = number(value)
	return err
}

func newResult(began time.Time, f figures) result {
	processor := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // Only Linux has it.
	if match := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(info); match != nil {
		processor = string(match[1])
	}
	return result{
		Date:    began.UTC().Format(time.DateOnly),
		Machine: fmt.Sprintf("%d cores of %s, %s, %s", runtime.NumCPU(), processor, runtime.GOOS, runtime.Version()),
		Took:    time.Since(began).Round(time.Second).String(),
		Figures: f,
	}
}

func resultPath(root, name string) string { return filepath.Join(root, resultsPath, name+".json") }

func (r result) save(root, name string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(resultPath(root, name), append(data, '\n'), 0o644)
}

// load returns the zero result for a measurement that has never been taken.
func load(root, name string) (r result, _ error) {
	data, err := os.ReadFile(resultPath(root, name))
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	} else if err != nil {
		return r, err
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return r, fmt.Errorf("read %s: %w; take that measurement again", resultPath(root, name), err)
	}
	return r, nil
}
