package rig

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/fake"
)

// Must returns the value of a call that cannot fail in a sound test.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Check ends the test if there is an error.
func (r *Rig) Check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// WantError wants an error that says all of the phrases, and is of a kind unless that
// is nil.
func (r *Rig) WantError(err, kind error, phrases ...string) {
	r.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) || lacksAny(err.Error(), phrases) {
		r.Fatalf("got the error %v, want one that is %v and says %q", err, kind, phrases)
	}
}

// Want checks a count.
func (r *Rig) Want(what string, got, want int) {
	r.Helper()
	if got != want {
		r.Errorf("%s: %d, want %d\n%v", what, got, want, r.Events)
	}
}

// AtMost checks a count against its limit.
func (r *Rig) AtMost(what string, got, limit int) {
	r.Helper()
	if got > limit {
		r.Errorf("%s: %d, want at most %d", what, got, limit)
	}
}

// WantEvents checks how many Events have all of the phrases. See [Journal] for their form.
func (r *Rig) WantEvents(count int, phrases ...string) {
	r.Helper()
	r.Want(fmt.Sprintf("Events with %q", phrases), r.Events.Count(phrases...), count)
}

// WantCalls checks how many cloud calls of the operations were made, or of any.
func (r *Rig) WantCalls(count int, operations ...fake.Operation) {
	r.Helper()
	r.Want(fmt.Sprintf("calls of %v", operations), r.Cloud.CallCount(operations...), count)
}

// Writes returns how many API writes the controller has made.
func (r *Rig) Writes() int { return r.Client.RequestCount(fake.Writes()...) }

// WantWrites checks how many API writes the controller has made.
func (r *Rig) WantWrites(count int) {
	r.Helper()
	r.Want("API writes", r.Writes(), count)
}

// Metric returns the value of a counter or gauge, or the count of a histogram. Given
// no label values, it sums every series. There must be at least one.
func (r *Rig) Metric(name string, labelValues ...string) (sum float64) {
	r.Helper()
	found := false
	for _, family := range Must(r.Registry.Gather()) {
		for _, series := range family.GetMetric() {
			var values []string
			for _, label := range series.GetLabel() {
				values = append(values, label.GetValue())
			}
			if family.GetName() == name && (len(labelValues) == 0 || slices.Equal(values, labelValues)) {
				found = true
				sum += series.GetCounter().GetValue() + series.GetGauge().GetValue()
				sum += float64(series.GetHistogram().GetSampleCount())
			}
		}
	}
	if !found {
		r.Fatalf("no series %s%q", name, labelValues)
	}
	return sum
}

// WantMetric checks a [Rig.Metric].
func (r *Rig) WantMetric(want float64, name string, labelValues ...string) {
	r.Helper()
	if got := r.Metric(name, labelValues...); got != want {
		r.Errorf("%s%q is %v, want %v", name, labelValues, got, want)
	}
}

// Within passes time until latest from now. It ends the test unless done became true
// between earliest and then.
func (r *Rig) Within(earliest, latest time.Duration, what string, done func() bool) {
	r.Helper()
	if earliest > 0 {
		if r.Pass(earliest - time.Millisecond); done() {
			r.Fatalf("%s in less than %v\n%v", what, earliest, r.Events)
		}
	}
	if r.Pass(latest - earliest + time.Millisecond); !done() {
		r.Fatalf("not so after %v: %s\n%v", latest, what, r.Events)
	}
}

// Await passes time in steps of 50 ms until done is true, and returns how long that
// took. It ends the test at the limit.
func (r *Rig) Await(limit time.Duration, what string, done func() bool) time.Duration {
	r.Helper()
	start := time.Now()
	for !done() {
		if time.Since(start) >= limit {
			r.Fatalf("not so after %v: %s\n%v", limit, what, r.Events)
		}
		r.Pass(50 * time.Millisecond)
	}
	return time.Since(start)
}

// Takes wants do to take between least and most.
func (r *Rig) Takes(least, most time.Duration, do func()) {
	r.Helper()
	start := time.Now()
	do()
	if took := time.Since(start); took < least || took > most {
		r.Errorf("it took %v, want %v to %v", took, least, most)
	}
}
