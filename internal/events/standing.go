package events

import (
	"cmp"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// RepeatPeriod is how often an Event about lasting trouble is repeated. By default
// the API server drops an Event an hour after its last update.
const RepeatPeriod = 30 * time.Minute

// Topic is one aspect of an object, about which one [Notice] stands at a time.
// A controller that has only one thing to say of an object leaves it empty.
type Topic string

// Notice describes a state that lasts.
type Notice struct {
	Topic   Topic
	Reason  Reason
	Message string
	// Cause tells apart states that share a reason. A new message alone is no news,
	// since it may hold a request ID or a duration.
	Cause string
	// Repeat is how often a raised notice is repeated. Zero means RepeatPeriod.
	Repeat time.Duration
}

// Raise emits a Warning unless the same state stands already, and reports whether
// it did. The latest message is repeated until the topic is cleared or replaced.
func (r Recorder) Raise(about runtime.Object, n Notice) (news bool) {
	n.Repeat = cmp.Or(n.Repeat, RepeatPeriod)
	return r.stand(about, v1.EventTypeWarning, n)
}

// Note is Raise for a state that is no trouble, such as what a dry run would do.
// The Event is Normal, and is repeated only if the notice asks for that.
func (r Recorder) Note(about runtime.Object, n Notice) (news bool) {
	return r.stand(about, v1.EventTypeNormal, n)
}

// Clear ends the state of a topic, and reports whether one stood.
func (r Recorder) Clear(about runtime.Object, topic Topic) (stood bool) {
	s, id := r.standing, identify(about)
	s.mu.Lock()
	defer s.mu.Unlock()
	stood = s.notices[id][topic] != nil
	s.drop(id, topic)
	return stood
}

// Forget ends every state of an object. Call it when the object is deleted.
//
// Work that was under way may still raise a notice, which would then be repeated for
// ever. Such work must check afterwards that its object is still there, or else clear it.
func (r Recorder) Forget(about runtime.Object) {
	s, id := r.standing, identify(about)
	s.mu.Lock()
	defer s.mu.Unlock()
	for topic := range s.notices[id] {
		s.drop(id, topic)
	}
}

// standing holds the notices that stand.
type standing struct {
	mu      sync.Mutex
	notices map[objectID]map[Topic]*standingNotice
	closed  bool
}

type standingNotice struct {
	Notice
	about runtime.Object
	// repeat is nil for a notice that is told once.
	repeat *time.Timer
}

type objectID struct {
	namespace, name string
	uid             types.UID
}

func identify(about runtime.Object) objectID {
	if ref, ok := about.(*v1.ObjectReference); ok {
		return objectID{ref.Namespace, ref.Name, ref.UID}
	}
	object := about.(metav1.Object)
	return objectID{object.GetNamespace(), object.GetName(), object.GetUID()}
}

func (r Recorder) stand(about runtime.Object, eventType string, n Notice) (news bool) {
	s, id := r.standing, identify(about)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	if old := s.notices[id][n.Topic]; old != nil && old.Reason == n.Reason && old.Cause == n.Cause {
		old.about, old.Message = about, n.Message
		return false
	}
	s.drop(id, n.Topic)
	notice := &standingNotice{Notice: n, about: about}
	if s.notices == nil {
		s.notices = map[objectID]map[Topic]*standingNotice{}
	}
	if s.notices[id] == nil {
		s.notices[id] = map[Topic]*standingNotice{}
	}
	s.notices[id][n.Topic] = notice
	r.emit(about, eventType, n.Reason, n.Message)
	if n.Repeat > 0 {
		notice.repeat = time.AfterFunc(n.Repeat, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.notices[id][n.Topic] == notice {
				r.emit(notice.about, eventType, n.Reason, notice.Message)
				notice.repeat.Reset(n.Repeat)
			}
		})
	}
	return true
}

func (s *standing) drop(id objectID, topic Topic) {
	if notice := s.notices[id][topic]; notice != nil && notice.repeat != nil {
		notice.repeat.Stop()
	}
	delete(s.notices[id], topic)
	if len(s.notices[id]) == 0 {
		delete(s.notices, id)
	}
	if len(s.notices) == 0 {
		s.notices = nil // A map keeps the room of its largest size.
	}
}

func (s *standing) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for id, topics := range s.notices {
		for topic := range topics {
			s.drop(id, topic)
		}
	}
}
