package clouds

import (
	"encoding/xml"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/moto"
	"github.com/ccmkit/ccmkit/test/process"
)

const zone = moto.Region + "a"

// AWS is a [Cloud] on moto. Clusters may use one moto, one after the other.
type AWS struct {
	server *moto.Server
	// earlier are the calls of the clusters before this one.
	earlier              map[string]int
	cluster, vpc, subnet string
}

// NewAWS returns a cluster that has a VPC with one tagged route table.
func NewAWS(t testing.TB, server *moto.Server) *AWS {
	t.Helper()
	c := &AWS{server: server, earlier: server.Calls(), cluster: uniqueName("prod")}
	var created struct {
		VPC    string `xml:"vpc>vpcId"`
		Subnet string `xml:"subnet>subnetId"`
	}
	c.call(t, &created, "CreateVpc", params{"CidrBlock": "10.0.0.0/16"})
	c.call(t, &created, "CreateSubnet", params{"VpcId": created.VPC, "CidrBlock": "10.0.0.0/20", "AvailabilityZone": zone})
	c.vpc, c.subnet = created.VPC, created.Subnet
	c.AddTable(t)
	return c
}

// StartManager implements [Cloud].
func (c *AWS) StartManager(t testing.TB, plane *controlplane.Plane, flags ...string) *process.Process {
	t.Helper()
	args := append([]string{"--cloud-provider=aws", "--cluster-name=" + c.cluster}, flags...)
	return plane.StartManager(t, c.server.Env(), args...)
}

// Calls implements [Cloud].
func (c *AWS) Calls() map[string]int {
	calls := map[string]int{}
	for action, n := range c.server.Calls() {
		if n > c.earlier[action] {
			calls[action] = n - c.earlier[action]
		}
	}
	return calls
}

// Launch implements [Cloud].
func (c *AWS) Launch(t testing.TB, n int) (machines []Machine) {
	t.Helper()
	var reply struct {
		Instances []struct {
			ID   string `xml:"instanceId"`
			Name string `xml:"privateDnsName"`
		} `xml:"instancesSet>item"`
	}
	c.call(t, &reply, "RunInstances", c.tagged("instance", params{
		"ImageId":      "ami-12c6146b",
		"InstanceType": "m5.large",
		"SubnetId":     c.subnet,
		"MinCount":     strconv.Itoa(n),
		"MaxCount":     strconv.Itoa(n),
	}))
	for _, instance := range reply.Instances {
		machines = append(machines, Machine{
			ID:         instance.ID,
			NodeName:   instance.Name,
			ProviderID: "aws:///" + zone + "/" + instance.ID,
		})
	}
	return machines
}

// Stop implements [Cloud].
func (c *AWS) Stop(t testing.TB, m Machine) {
	t.Helper()
	c.call(t, &struct{}{}, "StopInstances", params{"InstanceId.1": m.ID})
}

// Start boots a machine that was stopped.
func (c *AWS) Start(t testing.TB, m Machine) {
	t.Helper()
	c.call(t, &struct{}{}, "StartInstances", params{"InstanceId.1": m.ID})
}

// Terminate implements [Cloud].
func (c *AWS) Terminate(t testing.TB, m Machine) {
	t.Helper()
	c.call(t, &struct{}{}, "TerminateInstances", params{"InstanceId.1": m.ID})
}

// AddTable tags one more route table for the cluster.
func (c *AWS) AddTable(t testing.TB) {
	t.Helper()
	c.call(t, &struct{}{}, "CreateRouteTable", c.tagged("route-table", params{"VpcId": c.vpc}))
}

// Routes implements [Cloud].
func (c *AWS) Routes(t testing.TB) (tables []Table) {
	t.Helper()
	var reply struct {
		Tables []struct {
			Routes []struct {
				Destination string `xml:"destinationCidrBlock"`
				Instance    string `xml:"instanceId"`
				Gateway     string `xml:"gatewayId"`
			} `xml:"routeSet>item"`
		} `xml:"routeTableSet>item"`
	}
	c.call(t, &reply, "DescribeRouteTables", params{"Filter.1.Name": "tag-key", "Filter.1.Value.1": c.tag()})
	for _, listed := range reply.Tables {
		table := Table{}
		for _, route := range listed.Routes {
			if route.Gateway != "local" {
				table[route.Destination] = route.Instance
			}
		}
		tables = append(tables, table)
	}
	return tables
}

// AddDisk implements [Cloud].
func (c *AWS) AddDisk(t testing.TB) string {
	t.Helper()
	var reply struct {
		ID string `xml:"volumeId"`
	}
	c.call(t, &reply, "CreateVolume", params{"AvailabilityZone": zone, "Size": "10"})
	return reply.ID
}

// Holders implements [Cloud]. moto shows one at most, since it lets a second
// attach steal the volume.
func (c *AWS) Holders(t testing.TB, disk string) []string {
	t.Helper()
	var reply struct {
		Holders []string `xml:"volumeSet>item>attachmentSet>item>instanceId"`
	}
	c.call(t, &reply, "DescribeVolumes", params{"VolumeId.1": disk})
	return reply.Holders
}

// params are those of EC2's query API, which spares the tests the SDK.
type params map[string]string

func (c *AWS) tag() string { return "kubernetes.io/cluster/" + c.cluster }

func (c *AWS) tagged(resourceType string, p params) params {
	p["TagSpecification.1.ResourceType"] = resourceType
	p["TagSpecification.1.Tag.1.Key"], p["TagSpecification.1.Tag.1.Value"] = c.tag(), "owned"
	return p
}

// call makes a request that must succeed, and that is not counted.
func (c *AWS) call(t testing.TB, reply any, action string, p params) {
	t.Helper()
	c.callService(t, "ec2", reply, action, p)
}

func (c *AWS) callService(t testing.TB, service string, reply any, action string, p params) {
	t.Helper()
	form := url.Values{"Action": {action}, "Version": {"2016-11-15"}}
	for key, value := range p {
		form.Set(key, value)
	}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, c.server.AdminURL, strings.NewReader(form.Encode()))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	// moto reads the region and the service here, and checks no signature.
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=test/20260101/"+moto.Region+"/"+service+"/aws4_request")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil {
		err = xml.Unmarshal(body, reply)
	}
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s (%v): %.500s", action, response.Status, err, body)
	}
}
