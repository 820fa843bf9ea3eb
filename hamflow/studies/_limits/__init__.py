"""The two limits of a residual network: many layers, and many samples."""

from ._depth import DepthStudy as DepthStudy
from ._depth import depth as depth
from ._mean_field import MeanFieldStudy as MeanFieldStudy
from ._mean_field import mean_field as mean_field
from ._refinement import RefinementStudy as RefinementStudy
from ._samples import SampleStudy as SampleStudy
from ._samples import samples as samples
from ._spirals import untangle_spirals as untangle_spirals
