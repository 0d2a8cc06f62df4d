package ccm

import (
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/record"
	cliflag "k8s.io/component-base/cli/flag"
)

func TestARemedyIsRewrittenToAFlagThatExists(t *testing.T) {
	var sets cliflag.NamedFlagSets
	Extend(nil, Options{LoadBalancers: true}, &sets)
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	for _, set := range sets.FlagSets {
		all.AddFlagSet(set)
	}
	recorded := record.NewFakeRecorder(1)
	for option, flag := range optionFlags {
		if all.Lookup(flag[len("--"):]) == nil {
			t.Errorf("there is no flag %s", flag)
		}
		flagRemedies{recorded}.Event(nil, "Warning", "Held", "set the option "+option+", and not the option Other")
		if got, want := <-recorded.Events, "Warning Held set the flag "+flag+", and not the option Other"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
