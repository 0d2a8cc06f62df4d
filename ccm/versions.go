package ccm

// This file has all that depends on the minor version of the k8s.io modules. Go has
// no build tag for a dependency's version, so it finds the fields by name.
//
// v0.37 moved NodeMonitorPeriod from KubeCloudShared to the new NodeLifecycleController,
// and added --concurrent-node-lifecycle-syncs there.

import (
	"errors"
	"reflect"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ccmconfig "k8s.io/cloud-provider/config"
	"k8s.io/cloud-provider/names"
	cliflag "k8s.io/component-base/cli/flag"
)

const lifecycleSection = "NodeLifecycleController"

// bindMissingFlags adds upstream's newer flags to a manager that is built on v0.36,
// so that one command line suits both versions.
func (s *settings) bindMissingFlags(sets *cliflag.NamedFlagSets) {
	if _, has := reflect.TypeFor[ccmconfig.CloudControllerManagerConfiguration]().FieldByName(lifecycleSection); has {
		return
	}
	s.lifecycleSyncs = 1
	sets.FlagSet(names.CloudNodeLifecycleController).Var((*syncsFlag)(&s.lifecycleSyncs), "concurrent-node-lifecycle-syncs",
		"The most Nodes that "+names.CloudNodeLifecycleController+" works on at once.")
}

// lifecycleFlags returns --node-monitor-period and --concurrent-node-lifecycle-syncs.
func (p parts) lifecycleFlags() (period time.Duration, syncs int32) {
	section, syncs := reflect.ValueOf(p.flags.KubeCloudShared), p.lifecycleSyncs
	if newer := reflect.ValueOf(*p.flags).FieldByName(lifecycleSection); newer.IsValid() {
		section, syncs = newer, int32(newer.FieldByName("ConcurrentNodeLifecycleSyncs").Int())
	}
	return section.FieldByName("NodeMonitorPeriod").Interface().(metav1.Duration).Duration, syncs
}

// syncsFlag refuses what v0.37 refuses.
type syncsFlag int32

func (*syncsFlag) Type() string     { return "int32" }
func (f *syncsFlag) String() string { return strconv.Itoa(int(*f)) }

func (f *syncsFlag) Set(text string) error {
	n, err := strconv.ParseInt(text, 0, 32)
	if err != nil || n < 1 {
		return errors.New("it must be a whole number, and at least 1")
	}
	*f = syncsFlag(n)
	return nil
}
