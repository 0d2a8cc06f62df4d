package teardown

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// maxNamed is how many resources an error names. The report has them all.
const maxNamed = 5

// ErrStalled means that a run gave up after [Options.StallTimeout].
var ErrStalled = errors.New("no progress")

// ErrProtected means that a run stopped because it would have had to delete a
// resource that has [cloudprovider.Resource.Protection].
var ErrProtected = errors.New("deletion protection")

// Report says how a run ended.
type Report struct {
	// Account and Region say where the provider looked.
	Account, Region string
	// Deleted holds what the cloud no longer shows, in the order in which it went.
	Deleted []cloudprovider.Resource
	// Kept holds what the last listing showed and the policy spares, and the foreign
	// data disks that earlier ones showed.
	Kept []Kept
	// Left holds what should have gone and was not seen to go, each after its blockers.
	Left []Left
	// NotSearched says what the last listing did not cover.
	NotSearched []cloudprovider.Omission
}

// Left is a resource that should have gone.
type Left struct {
	cloudprovider.Resource
	// Accepted means that the cloud accepted its delete, and may yet finish it.
	Accepted bool
	// Err is its last error, or nil if it had none.
	Err error
	// After lists its blockers that are left too.
	After []cloudprovider.ResourceRef
	// HeldBy lists its blockers that are kept.
	HeldBy []cloudprovider.ResourceRef
}

// Message says to people why the resource is left. Its wording may change.
func (l Left) Message() string {
	var why []string
	if len(l.HeldBy) > 0 {
		why = append(why, "held by "+nameSome(l.HeldBy, cloudprovider.ResourceRef.String))
	}
	if len(l.After) > 0 {
		why = append(why, "waits for "+nameSome(l.After, cloudprovider.ResourceRef.String))
	}
	if l.Accepted {
		why = append(why, "the cloud accepted its delete and was not seen to finish")
	}
	if l.Err != nil {
		why = append(why, l.Err.Error())
	}
	if len(why) == 0 {
		return "the run ended before the cloud answered a delete"
	}
	return strings.Join(why, "; ")
}

func (r *run) report() Report {
	report := Report{Account: r.account, Region: r.region, NotSearched: r.notSearched}
	for _, e := range r.deleted {
		if r.entries[e.ResourceRef] == e { // Otherwise it came back.
			report.Deleted = append(report.Deleted, e.Resource)
		}
	}
	for _, e := range r.current {
		switch {
		case e.gone:
		case e.doomed:
			report.Left = append(report.Left, e.left())
		default:
			report.Kept = append(report.Kept, Kept{Resource: e.Resource, Reason: e.reason, NeededBy: e.neededBy})
		}
	}
	return report
}

func (e *entry) left() Left {
	left := Left{Resource: e.Resource, Accepted: e.accepted, Err: e.err}
	if e.unlisted && !e.accepted && e.err == nil {
		left.Err = errors.New("the provider stopped listing it as the cluster's, and it was not seen to go")
	}
	for _, blocker := range e.blockers {
		switch {
		case blocker.gone:
		case blocker.doomed:
			left.After = append(left.After, blocker.ResourceRef)
		default:
			left.HeldBy = append(left.HeldBy, blocker.ResourceRef)
		}
	}
	return left
}

// err returns the error of a run that ended for the given cause, if any.
func (r Report) err(cause error) error {
	if errors.Is(cause, ErrProtected) {
		return cause // The others are left only for its sake.
	}
	if len(r.Left) == 0 {
		if cause != nil {
			return fmt.Errorf("could not confirm that nothing is left: %w", cause)
		}
		return nil
	}
	// Those that merely wait for another explain nothing.
	roots := slices.DeleteFunc(slices.Clone(r.Left), func(l Left) bool {
		return len(l.After) > 0 && len(l.HeldBy) == 0 && l.Err == nil
	})
	err := &summary{message: fmt.Sprintf("%d left to delete: %s", len(r.Left),
		nameSome(roots, func(l Left) string { return fmt.Sprintf("%v (%s)", l.ResourceRef, l.Message()) }))}
	if cause != nil {
		err.message, err.causes = fmt.Sprintf("%v; %s", cause, err.message), []error{cause}
	}
	for _, l := range roots {
		if l.Err != nil {
			err.causes = append(err.causes, l.Err)
		}
	}
	return err
}

// summary wraps any number of errors behind a message of bounded length.
type summary struct {
	message string
	causes  []error
}

func (e *summary) Error() string   { return e.message }
func (e *summary) Unwrap() []error { return e.causes }

func nameSome[T any](items []T, name func(T) string) string {
	var names []string
	for _, item := range items[:min(len(items), maxNamed)] {
		names = append(names, name(item))
	}
	if more := len(items) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}
