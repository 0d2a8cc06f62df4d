package rig

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Journal keeps lines. It is a log's writer, and a record.EventRecorder whose lines
// read "00:01:30 Warning node-a Reason: message".
type Journal struct {
	mu    sync.Mutex
	lines []string
}

// Write adds one line.
func (j *Journal) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, strings.TrimSuffix(string(line), "\n"))
	return len(line), nil
}

// Event adds an Event.
func (j *Journal) Event(about runtime.Object, eventType, reason, message string) {
	var name string
	switch about := about.(type) {
	case *v1.ObjectReference:
		name = about.Name
	case metav1.Object:
		name = about.GetName()
	}
	fmt.Fprintf(j, "%s %s %s %s: %s", time.Now().UTC().Format(time.TimeOnly), eventType, name, reason, message)
}

// Eventf adds an Event.
func (j *Journal) Eventf(about runtime.Object, eventType, reason, format string, args ...any) {
	j.Event(about, eventType, reason, fmt.Sprintf(format, args...))
}

// AnnotatedEventf adds an Event, without its annotations.
func (j *Journal) AnnotatedEventf(
	about runtime.Object, _ map[string]string, eventType, reason, format string, args ...any,
) {
	j.Eventf(about, eventType, reason, format, args...)
}

// With returns the lines that have all of the phrases.
func (j *Journal) With(phrases ...string) []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(j.lines), func(line string) bool { return lacksAny(line, phrases) })
}

// Count returns how many lines have all of the phrases.
func (j *Journal) Count(phrases ...string) int { return len(j.With(phrases...)) }

// String returns every line.
func (j *Journal) String() string { return strings.Join(j.With(), "\n") }

func lacksAny(text string, phrases []string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(text, phrase) })
}
