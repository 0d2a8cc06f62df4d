package ccm

import (
	"regexp"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"
)

// optionFlags has the flag of each option that a controller may name in a remedy.
var optionFlags = map[string]string{
	"AttacherName":        "--volume-attacher-name",
	"CallTimeout":         "--cloud-call-timeout",
	"ConfirmAfter":        "--node-deletion-confirm-after",
	"DryRun":              "--dry-run",
	"ExcludeNodes":        "--exclude-nodes",
	"Fence":               "--fence-dead-nodes",
	"ManageTaints":        "--manage-node-taints",
	"MaxCallsPerSecond":   "--cloud-max-calls-per-second",
	"MaxDraining":         "--max-draining-nodes",
	"MaxInFlight":         "--route-max-in-flight",
	"MaxStopsPerHour":     "--max-stops-per-hour",
	"MinNodeAge":          "--node-deletion-min-age",
	"ProviderIDSchemes":   "--provider-id-schemes",
	"RepairLoadBalancers": "--repair-load-balancers",
	"TrustShutdown":       "--trust-provider-shutdown",
	"UnwitnessedInterval": "--node-deletion-unwitnessed-interval",
}

var optionMention = regexp.MustCompile(`\boption (\w+)`)

// flagRemedies turns "the option X" in an Event into "the flag --x". Controllers
// name the option, since only a manager that calls Extend has the flag.
type flagRemedies struct{ record.EventRecorder }

// Event is the only method that the controllers call.
func (r flagRemedies) Event(about runtime.Object, eventType, reason, message string) {
	r.EventRecorder.Event(about, eventType, reason, optionMention.ReplaceAllStringFunc(message, func(mention string) string {
		if flag, ok := optionFlags[optionMention.FindStringSubmatch(mention)[1]]; ok {
			return "flag " + flag
		}
		return mention
	}))
}
