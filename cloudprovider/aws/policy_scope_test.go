package aws_test

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestWritesAreScopedByTheClustersTag(t *testing.T) {
	// These seldom carry the tag. An attach needs its instance's statement too.
	untagged := []string{"arn:*:ec2:*:*:volume/*", "arn:*:ec2:*:*:network-interface/*"}
	for _, file := range []string{"manager.json", "volumes.json", "power.json"} {
		raw, err := os.ReadFile("../../deploy/aws/" + file)
		noError(t, err)
		var document struct {
			Statement []struct {
				Sid, Resource string
				Action        []string
				Condition     map[string]map[string]string
			}
		}
		noError(t, json.Unmarshal(raw, &document))
		for _, s := range document.Statement {
			writes := slices.ContainsFunc(s.Action, func(action string) bool { return !strings.HasPrefix(action, "ec2:Describe") })
			if writes && !slices.Contains(untagged, s.Resource) {
				same(t, file+" "+s.Sid, s.Condition["Null"], map[string]string{"aws:ResourceTag/kubernetes.io/cluster/CLUSTER_NAME": "false"})
			}
			if strings.HasPrefix(s.Action[0], "ec2:Modify") {
				same(t, file+" "+s.Sid, s.Condition["StringEquals"], map[string]string{"ec2:Attribute/SourceDestCheck": "false"})
			}
		}
	}
}
