package events

import "time"

// RepeatPeriod is how often an Event about lasting trouble is repeated. By default
// the API server drops an Event an hour after its last update.
const RepeatPeriod = 30 * time.Minute

// Reminder paces the Events about one spell of trouble. The zero value has told
// of nothing.
type Reminder struct{ told time.Time }

// Due reports whether it is time for an Event, and if so counts that as sent.
func (r *Reminder) Due() bool {
	if r.Remaining() > 0 {
		return false
	}
	r.told = time.Now()
	return true
}

// Remaining returns how long it is until the next Event is due.
func (r *Reminder) Remaining() time.Duration {
	return max(time.Until(r.told.Add(RepeatPeriod)), 0)
}
