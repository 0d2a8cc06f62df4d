package api_test

import (
	"errors"
	"fmt"
	"go/ast"
	"go/constant"
	"go/types"
	"maps"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/tools/go/packages"
	"golang.org/x/tools/go/types/typeutil"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/loadbalancers"
	"github.com/ccmkit/ccmkit/nodelifecycle"
	"github.com/ccmkit/ccmkit/routes"
	"github.com/ccmkit/ccmkit/volumes"
)

// Flags, metrics, Event reasons and stored keys are promised too, although the
// compiler does not see them.
func TestNamesAreNeverChanged(t *testing.T) {
	today := sets.New[string]()
	for _, m := range registeredMetrics(t) {
		today.Insert(fmt.Sprintf("metric %s %s{%s}", m.kind, m.name, m.labels))
	}
	for _, pkg := range load(t) {
		for _, flag := range flagsOf(pkg) {
			owner, _, _ := strings.Cut(folder(pkg), "/internal/")
			if command, ok := strings.CutSuffix(path.Base(owner), "cmd"); ok {
				owner = "examples/" + command // The flags are promised as that command's.
			}
			today.Insert(fmt.Sprintf("flag %s %s", owner, flag))
		}
	}
	for _, pkg := range public(t) {
		for _, reason := range eventReasons(pkg) {
			today.Insert("event " + reason)
		}
		for _, key := range constants(pkg, func(_ types.Type, value string) bool { return storedKey.MatchString(value) }) {
			today.Insert("key " + key)
		}
	}

	const name = "api/names.txt"
	for line := range strings.Lines(read(t, name)) {
		if line = strings.TrimSpace(line); !today.Has(line) {
			t.Errorf("%s promises what is gone or changed: %s", name, line)
		}
	}
	keepCurrent(t, name, strings.Join(sets.List(today), "\n")+"\n")
}

// storedKey matches labels, annotations, finalizers, tags and route descriptions.
var storedKey = regexp.MustCompile(`^([a-z0-9.-]+\.(io|aws)/[\w/.-]*|external-attacher/|KubernetesCluster|k8s-[\w-]+)$`)

// constants returns the chosen string constants and literals of a package, sorted.
func constants(pkg *packages.Package, choose func(types.Type, string) bool) []string {
	found := sets.New[string]()
	for _, expression := range pkg.TypesInfo.Types {
		if v := expression.Value; v != nil && v.Kind() == constant.String && choose(expression.Type, constant.StringVal(v)) {
			found.Insert(constant.StringVal(v))
		}
	}
	return sets.List(found)
}

func eventReasons(pkg *packages.Package) []string {
	return constants(pkg, func(t types.Type, value string) bool {
		return value != "" && t.String() == module+"/internal/events.Reason"
	})
}

var definesFlag = regexp.MustCompile(`^\(\*github.com/spf13/pflag.FlagSet\)\.(\w*)VarP?$`)

// flagsOf returns each flag that a package defines, with its shorthand and type.
func flagsOf(pkg *packages.Package) (flags []string) {
	for _, file := range pkg.Syntax {
		for node := range ast.Preorder(file) {
			call, ok := node.(*ast.CallExpr)
			if !ok {
				continue
			}
			callee := typeutil.StaticCallee(pkg.TypesInfo, call)
			if callee == nil || !definesFlag.MatchString(callee.FullName()) {
				continue
			}
			text := func(i int) string { return constant.StringVal(pkg.TypesInfo.Types[call.Args[i]].Value) }
			flag := "--" + text(1)
			if strings.HasSuffix(callee.Name(), "P") {
				flag += " -" + text(2)
			}
			flags = append(flags, strings.TrimSpace(flag+" "+definesFlag.FindStringSubmatch(callee.FullName())[1]))
		}
	}
	return flags
}

type metric struct{ name, kind, labels, help string }

// catalogue is a Registerer that only takes notes.
type catalogue struct {
	prometheus.Registerer
	metrics map[string]metric
}

// A description has no accessors.
var (
	description   = regexp.MustCompile(`fqName: "(\w+)", help: ("(?:[^"\\]|\\.)*").*variableLabels: \{(.*)\}\}$`)
	collectorKind = regexp.MustCompile(`counter|gauge|histogram`)
)

func (c catalogue) Register(collector prometheus.Collector) error {
	descriptions := make(chan *prometheus.Desc, 16)
	collector.Describe(descriptions)
	close(descriptions)
	for d := range descriptions {
		parts := description.FindStringSubmatch(d.String())
		if parts == nil {
			return fmt.Errorf("cannot read %v", d)
		}
		help, err := strconv.Unquote(parts[2])
		if err != nil {
			return err
		}
		kind := collectorKind.FindString(strings.ToLower(fmt.Sprintf("%T", collector)))
		if kind == "" {
			kind = "gauge" // Our own collectors compute gauges.
		}
		c.metrics[parts[1]] = metric{name: parts[1], kind: kind, labels: parts[3], help: strings.TrimPrefix(help, "[ALPHA] ")}
	}
	return nil
}

// registeredMetrics returns what the controllers register with every option on.
func registeredMetrics(t *testing.T) []metric {
	t.Helper()
	client, cloud, c := fake.NewCluster(), fake.NewCloud(fake.CloudOptions{}), catalogue{metrics: map[string]metric{}}
	core := informers.NewSharedInformerFactory(client, 0).Core().V1()
	nodes := core.Nodes()
	if err := errors.Join(
		errorOf(routes.New(client, nodes, cloud, routes.Options{ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}, Registerer: c})),
		errorOf(nodelifecycle.New(client, nodes, nodelifecycle.Options{Cloud: cloud, ManageTaints: true, Registerer: c})),
		errorOf(cloudnode.NewInitializer(client, nodes, cloud, cloudnode.InitializerOptions{Registerer: c})),
		errorOf(cloudnode.NewLifecycle(client, nodes, cloud, cloudnode.LifecycleOptions{Fence: true, StopSilentAfter: time.Minute, Registerer: c})),
		errorOf(volumes.NewAttachmentController(client, cloud, volumes.AttachmentOptions{AttacherName: "example.com", Registerer: c})),
		errorOf(volumes.NewMultiAttachController(client, nodes, volumes.MultiAttachOptions{Registerer: c})),
		errorOf(loadbalancers.New(client, core.Services(), nodes, cloud, loadbalancers.Options{Registerer: c})),
	); err != nil {
		t.Fatal(err)
	}
	return slices.SortedFunc(maps.Values(c.metrics), func(a, b metric) int { return strings.Compare(a.name, b.name) })
}

func errorOf[T any](_ T, err error) error { return err }
